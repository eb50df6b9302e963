//! The tree of scopes, for a terminal and for the page.

use html_escape::encode_text as escape;
use tpubridge_local::profile::scopes::{Scope, natural};

use super::{flop_count, percent};

pub const TITLE: &str = "Matrix work by scope, for one replica";
pub const HEADER: [&str; 5] = ["scope", "forward", "gradient", "total", "share"];

// How much of the tree a terminal gets.
#[derive(Clone, Copy, clap::Args)]
pub struct Extent {
    /// The levels of scopes to print; the page has them all
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    depth: u16,
    /// The scopes to print within each other one, the most work first
    #[arg(long, value_name = "N", default_value_t = 24)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    top: u16,
}

fn total(scopes: &[Scope]) -> f64 {
    scopes.iter().map(Scope::flops).sum()
}

/// The columns after the name, for `scopes` together.
fn figures(scopes: &[Scope], whole: f64) -> [String; 4] {
    let sum = |part: fn(&Scope) -> f64| match scopes.iter().map(part).sum() {
        0.0 => String::new(),
        flops => flop_count(flops),
    };
    let share = percent(total(scopes) / whole);
    [sum(|it| it.forward_flops), sum(|it| it.gradient_flops), sum(Scope::flops), share]
}

pub fn rows(scopes: &[Scope], extent: Extent) -> Vec<Vec<String>> {
    level(scopes, 0, extent, total(scopes))
}

fn level(scopes: &[Scope], depth: u16, extent: Extent, whole: f64) -> Vec<Vec<String>> {
    let row = |name: &str, scopes: &[Scope]| {
        let name = format!("{}{name}", "  ".repeat(depth.into()));
        [name].into_iter().chain(figures(scopes, whole)).collect()
    };
    let (shown, rest) = scopes.split_at(scopes.len().min(extent.top.into()));
    let mut rows = Vec::new();
    for scope in shown {
        rows.push(row(&scope.name, std::slice::from_ref(scope)));
        if depth + 1 < extent.depth {
            rows.extend(level(&scope.children, depth + 1, extent, whole));
        }
    }
    rows.extend((!rest.is_empty()).then(|| row(&format!("({} more)", rest.len()), rest)));
    rows
}

/// It folds by `details`. The headings are radio buttons, by which the style sheet picks one of each
/// row's ranks as its `order`, so the page needs no script.
pub fn html(scopes: &[Scope]) -> String {
    if scopes.is_empty() {
        return String::new();
    }
    let heading = |name: &&str| {
        let checked = if *name == "total" { " checked" } else { "" };
        format!("<label><input type=radio name=sort value={name}{checked}>{name}</label>")
    };
    format!(
        "<h3>{TITLE}</h3>\n<form class='tree scroll'><div class='row head'>{}<span>share</span></div>\n{}</form>\n",
        HEADER[..4].iter().map(heading).collect::<String>(),
        branches(scopes, 0, total(scopes))
    )
}

fn branches(scopes: &[Scope], depth: usize, whole: f64) -> String {
    let ranks = |compare: fn(&Scope, &Scope) -> std::cmp::Ordering| {
        let (mut order, mut ranks) = (Vec::from_iter(0..scopes.len()), vec![0; scopes.len()]);
        order.sort_by(|&a, &b| compare(&scopes[a], &scopes[b]));
        order.into_iter().enumerate().for_each(|(rank, at)| ranks[at] = rank);
        ranks
    };
    let by_name = ranks(|a, b| natural(&a.name).cmp(&natural(&b.name)));
    let by_forward = ranks(|a, b| b.forward_flops.total_cmp(&a.forward_flops));
    let by_gradient = ranks(|a, b| b.gradient_flops.total_cmp(&a.gradient_flops));
    let branch = |(at, scope): (usize, &Scope)| {
        let (name, forward, gradient) = (by_name[at], by_forward[at], by_gradient[at]);
        let style = format!(
            "style='--depth:{depth};--scope:{name};--forward:{forward};--gradient:{gradient}'"
        );
        let figures =
            figures(std::slice::from_ref(scope), whole).map(|it| format!("<span>{it}</span>"));
        let [forward, gradient] =
            [scope.forward_flops, scope.gradient_flops].map(|it| percent(it / whole));
        let cells = format!(
            "<span class=name>{}</span>{}<span class=gauge><i class=inputs style='width:{forward}'></i>\
             <i class=temporaries style='width:{gradient}'></i></span>",
            escape(&scope.name),
            figures.concat()
        );
        if scope.children.is_empty() {
            return format!("<div class=row {style}>{cells}</div>\n");
        }
        let open = if scope.flops() > whole / 2.0 { " open" } else { "" };
        let children = branches(&scope.children, depth + 1, whole);
        format!(
            "<details{open} {style}><summary class=row>{cells}</summary>\n{children}</details>\n"
        )
    };
    format!(
        "<div class=branches>{}</div>",
        scopes.iter().enumerate().map(branch).collect::<String>()
    )
}
