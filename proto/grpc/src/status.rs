//! Diagnostics as gRPC statuses, and back.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use prost::Message;
use prost_types::Any;
use tonic::Status;
use tonic_types::{StatusExt, pb};
use tpubridge_diagnostic::{Code, Diagnostic, Diagnostics, error};
use tpubridge_proto::v1;

const DIAGNOSTICS_URL: &str = "type.googleapis.com/tpubridge.v1.Diagnostics";
const RETRY_INFO_URL: &str = "type.googleapis.com/google.rpc.RetryInfo";

// A status travels in headers, of which common clients take 8 KiB, after escaping and base64.
const MAX_DETAIL_BYTES: usize = 4000;
const MAX_MESSAGE_BYTES: usize = 400;

/// The status for `diagnostics`. Its code and message are those of the first.
pub fn encode(diagnostics: impl Into<Diagnostics>) -> Status {
    let Diagnostics(all) = diagnostics.into();
    let first = all.first().map_or(Code::Internal, Diagnostic::code);
    let message = all.first().map_or("", |first| shortened(&first.message)).to_owned();
    let code = grpc_code(first);

    let mut details = vec![any(DIAGNOSTICS_URL, &fitted(all))];
    if first == Code::Overloaded {
        let retry_delay = Some(prost_types::Duration { seconds: 1, nanos: 0 });
        details.push(any(RETRY_INFO_URL, &pb::RetryInfo { retry_delay }));
    }
    let status = pb::Status { code: code as i32, message: message.clone(), details };
    Status::with_details(code, message, status.encode_to_vec().into())
}

/// The diagnostics in `status`. One from a proxy or from the connection has none, and gets one.
pub fn decode(status: &Status) -> Diagnostics {
    let details = pb::Status::decode(status.details()).unwrap_or_default().details;
    let sent = details
        .iter()
        .filter(|detail| detail.type_url == DIAGNOSTICS_URL)
        .find_map(|detail| v1::Diagnostics::decode(&detail.value[..]).ok())
        .filter(|sent| !sent.diagnostics.is_empty());
    if let Some(sent) = sent {
        return sent.into();
    }
    // Only a status that was made on this side, for a failed connection, has a source.
    if let Some(cause) = successors(status.source(), |&cause| cause.source()).last() {
        return error!(Unavailable, "the connection failed: {cause}").into();
    }
    let code = match status.code() {
        tonic::Code::Unavailable | tonic::Code::Cancelled => Code::Unavailable,
        tonic::Code::DeadlineExceeded => Code::TimedOut,
        tonic::Code::Unauthenticated | tonic::Code::PermissionDenied => Code::Unauthenticated,
        tonic::Code::ResourceExhausted | tonic::Code::OutOfRange => Code::LimitExceeded,
        tonic::Code::Unimplemented => Code::Unsupported,
        _ => Code::Internal,
    };
    let message = format!("the server answered {:?}: {}", status.code(), status.message());
    Diagnostic::new(code, message).into()
}

/// How long the server asks the client to wait before it tries again.
pub fn retry_hint(status: &Status) -> Option<Duration> {
    status.get_details_retry_info()?.retry_delay
}

fn grpc_code(code: Code) -> tonic::Code {
    match code {
        Code::UnsupportedOp | Code::Unsupported => tonic::Code::Unimplemented,
        Code::TargetMismatch
        | Code::OutOfMemory
        | Code::CompilerRefused
        | Code::PluginUnavailable => tonic::Code::FailedPrecondition,
        Code::LimitExceeded | Code::Overloaded => tonic::Code::ResourceExhausted,
        Code::Unavailable => tonic::Code::Unavailable,
        Code::Unauthenticated => tonic::Code::Unauthenticated,
        Code::TimedOut => tonic::Code::DeadlineExceeded,
        Code::NotCached => tonic::Code::NotFound,
        Code::WorkerCrashed | Code::Internal => tonic::Code::Internal,
        _ => tonic::Code::InvalidArgument,
    }
}

/// As many of `all` as a status has room for, with a note if that is not everything.
fn fitted(all: Vec<Diagnostic>) -> v1::Diagnostics {
    let mut bytes = 0;
    let fits = |diagnostic: &&Diagnostic| {
        bytes += diagnostic.encoded_len() + 3;
        bytes <= MAX_DETAIL_BYTES
    };
    let mut kept: Vec<Diagnostic> = all.iter().take_while(fits).cloned().collect();
    if kept.len() < all.len() {
        let last = kept
            .pop()
            .unwrap_or_else(|| Diagnostic::new(all[0].code(), shortened(&all[0].message)));
        let count = all.len();
        kept.push(last.note(format!("this is cut short; `Stream` returns all {count} in full")));
    }
    Diagnostics(kept).into()
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

fn any(type_url: &str, message: &impl Message) -> Any {
    Any { type_url: type_url.to_owned(), value: message.encode_to_vec() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diagnostics_survive_a_status() {
        let sent = Diagnostics(vec![
            error!(NotConstant, "`axis` must be known").help("feed it"),
            error!(UnsupportedOp, "no lowering"),
        ]);
        let status = encode(sent.clone());
        assert_eq!(status.code(), tonic::Code::InvalidArgument);
        assert_eq!(status.message(), "`axis` must be known");
        assert_eq!((decode(&status), retry_hint(&status)), (sent, None));
    }

    #[test]
    fn only_overload_invites_a_retry() {
        let (full, large) = (encode(error!(Overloaded, "a")), encode(error!(LimitExceeded, "b")));
        assert_eq!([full.code(), large.code()], [tonic::Code::ResourceExhausted; 2]);
        assert_eq!((retry_hint(&full), retry_hint(&large)), (Some(Duration::from_secs(1)), None));
    }

    #[test]
    fn a_status_fits_in_the_headers_that_clients_accept() {
        let many = vec![error!(UnsupportedOp, "{}", "x".repeat(100)); 1000];
        let long = vec![error!(CompilerRefused, "{}", "é".repeat(100_000))];
        for all in [many, long] {
            let status = encode(Diagnostics(all.clone()));
            assert!(status.details().len() * 4 / 3 + status.message().len() * 3 < 7800);
            let Diagnostics(kept) = decode(&status);
            assert_eq!(kept[0].code(), all[0].code());
            assert!(kept.last().unwrap().notes[0].message.contains("cut short"));
        }
    }
}
