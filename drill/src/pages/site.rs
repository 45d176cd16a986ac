//! The app's pages: what each loads, and what each path costs.

use std::sync::Arc;

use http::{Method, StatusCode};
use rand::Rng;

use super::{Log, Model};

pub(super) const API_PATH: &str = "/api/status";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Page,
    Asset,
    Costly,
    Api,
}

/// How the app answers a path.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: Kind,
    pub status: StatusCode,
    pub location: Option<Arc<str>>,
}

/// What one click loads.
#[derive(Clone, Debug)]
pub(crate) struct Page {
    pub(crate) method: Method,
    /// `None` where it came from a cache, or its images load as they scroll into view.
    pub(crate) document: Option<Arc<str>>,
    pub(crate) assets: Vec<(Method, Arc<str>)>,
}

/// What differs on a real site.
#[derive(Clone, Debug)]
pub struct Names {
    pub host: String,
    /// With a number after it, the target of a costly page.
    pub costly_prefix: String,
}

#[derive(Clone, Debug, Default)]
pub struct Site {
    log: Option<Arc<Log>>,
    names: Names,
}

impl Default for Names {
    fn default() -> Self {
        Self { host: "shop.example".into(), costly_prefix: "/diff/".into() }
    }
}

impl Names {
    /// The page with a costly document that nobody has asked for before.
    pub(super) fn made_costly(&self, page: Page, random: &mut impl Rng) -> Page {
        let document = format!("{}{}", self.costly_prefix, random.random::<u64>() >> 16);
        Page { method: Method::GET, document: Some(document.into()), ..page }
    }
}

impl Page {
    pub(crate) fn bare(document: Arc<str>) -> Self {
        Self { method: Method::GET, document: Some(document), assets: Vec::new() }
    }
}

impl Site {
    pub fn new(log: Option<Arc<Log>>, names: Names) -> Self {
        Self { log, names }
    }

    pub(super) fn names(&self) -> &Names {
        &self.names
    }

    pub fn resource(&self, target: &str) -> Resource {
        let path = super::url::path(target);
        if let Some(logged) = self.log.as_ref().and_then(|log| log.resource(path)) {
            return logged.clone();
        }
        let kind = match path {
            _ if path.starts_with("/static/") || path.starts_with("/media/") => Kind::Asset,
            _ if target.starts_with(&self.names.costly_prefix) => Kind::Costly,
            _ if path.starts_with("/api/") => Kind::Api,
            _ => Kind::Page,
        };
        Resource { kind, status: StatusCode::OK, location: None }
    }

    /// An ordinary page, by popularity. People and bots draw from the same ones.
    pub(super) fn popular_page(&self, model: &Model, assets: u32, random: &mut impl Rng) -> Page {
        if let Some(log) = &self.log {
            return log.popular_page(random);
        }
        let id = (f64::from(model.site_pages) + 1.0).powf(random.random()) as u32;
        // Each page has pictures of its own. The rest is shared, and so loaded once in a visit.
        let own = assets.min(model.later_assets);
        let shared = (0..assets - own).map(|number| {
            format!("/static/site-{number}.{}", ["css", "js", "png", "js"][number as usize % 4])
        });
        let own = (0..own).map(|number| format!("/media/{id}/{number}.jpg"));
        Page {
            assets: shared.chain(own).map(|target| (Method::GET, target.into())).collect(),
            ..Page::bare(format!("/product/{id}").into())
        }
    }
}
