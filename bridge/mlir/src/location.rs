//! Where ops were made.

use crate::Name;

/// Each location lists its parts from the innermost frame outwards.
#[derive(Debug, Default)]
pub struct Locations(pub(crate) Vec<Vec<Part>>);

#[derive(Debug)]
pub(crate) enum Part {
    Line(Name, u32),
    Name(Name),
    Other(usize),
}

/// Locations name each other, so a few could stand for very many parts, or for a cycle.
const MAX_STEPS: usize = 4096;

impl Locations {
    /// Adds a location that is only a name, and returns its index.
    pub fn add_name(&mut self, name: &str) -> usize {
        self.0.push(vec![Part::Name(name.into())]);
        self.0.len() - 1
    }

    /// The files and lines of a location, innermost first.
    pub fn frames(&self, location: Option<usize>) -> impl Iterator<Item = (&str, u32)> {
        self.parts(location).filter_map(|part| match part {
            Part::Line(file, line) => Some((&**file, *line)),
            _ => None,
        })
    }

    /// The names in a location. The op's own come first, then those of its frames' functions.
    pub fn names(&self, location: Option<usize>) -> impl Iterator<Item = &str> {
        self.parts(location)
            .filter_map(|part| if let Part::Name(name) = part { Some(&**name) } else { None })
    }

    fn parts(&self, location: Option<usize>) -> impl Iterator<Item = &Part> {
        let mut open = Vec::from_iter(location.map(|at| self.0[at].iter()));
        let step = move || {
            let part = open.last_mut()?.next();
            match part {
                Some(Part::Other(other)) => open.push(self.0[*other].iter()),
                Some(_) => {}
                None => _ = open.pop(),
            }
            Some(part)
        };
        std::iter::from_fn(step).take(MAX_STEPS).flatten()
    }
}
