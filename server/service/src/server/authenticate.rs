//! Bearer tokens.

use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tpubridge_diagnostic::{Result, error};

/// The digests of the accepted tokens, which compare in a time that tells nothing about them.
pub struct Tokens(Vec<[u8; 32]>);

impl Tokens {
    pub fn read(path: &Path) -> Result<Tokens> {
        Ok(Tokens(read_tokens(path)?.iter().map(|token| Sha256::digest(token).into()).collect()))
    }

    fn accept(&self, token: &str) -> bool {
        let offered: [u8; 32] = Sha256::digest(token).into();
        self.0.iter().any(|accepted| accepted[..].ct_eq(&offered).into())
    }
}

/// The tokens in a file, one on each line. There is at least one.
pub fn read_tokens(path: &Path) -> Result<Vec<String>> {
    let text = super::read_text(path)?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let tokens: Vec<String> = lines.filter(|line| !line.is_empty()).map(String::from).collect();
    let printable = |token: &String| token.bytes().all(|byte| byte.is_ascii_graphic());
    if tokens.is_empty() || !tokens.iter().all(printable) {
        return Err(error!(BadFile, "the file must hold one token on each line, and nothing else")
            .in_file(path.display().to_string())
            .help("a token is ASCII with no spaces; `openssl rand -hex 32` makes one"));
    }
    Ok(tokens)
}

pub async fn authenticate(
    State(tokens): State<Option<Arc<Tokens>>>,
    mut request: Request,
    next: Next,
) -> Response {
    // Removed, so that nothing further in can log it.
    let header = request.headers_mut().remove(http::header::AUTHORIZATION);
    let offered = header.as_ref().and_then(|header| {
        let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
    });
    let problem = match (tokens, offered) {
        (Some(_), None) => "the server needs a token",
        (Some(tokens), Some(token)) if !tokens.accept(token) => "the server refused the token",
        _ => return next.run(request).await,
    };
    let help = "use --token-file, or send the header `authorization: Bearer TOKEN`";
    super::refusal(error!(Unauthenticated, "{problem}").help(help))
}
