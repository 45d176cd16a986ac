//! The answer that the sidecar gives in the app's stead, in a form that its caller understands.

use std::borrow::Cow;
use std::time::Duration;

use http::StatusCode;
use weir_limiter::caller::Page;
use weir_limiter::{Head, HeaderTerms, Moment, Refusal, Refuser};

use super::cors::Grant;
use super::edit::Add;
use super::fields::Fields;
use super::problem::Problem;
use super::{Request, additions, grpc};
use crate::pages::{self, Occasion};

pub(crate) struct OwnResponse<'a> {
    problem: &'a Problem,
    refusal: Option<&'a Refusal>,
    /// The content type to answer a gRPC call in.
    grpc: Option<&'static str>,
    head: Head<'a>,
    page: Option<Cow<'a, Page>>,
    terms: &'a HeaderTerms,
    grant: Option<Grant<'a>>,
    now: Moment,
}

impl<'a> OwnResponse<'a> {
    pub(super) fn new(
        problem: &'a Problem,
        request: &Request<'a>,
        terms: &'a HeaderTerms,
        grant: Option<Grant<'a>>,
        now: Moment,
    ) -> Self {
        let (refusal, page) = match problem {
            Problem::Refused(refusal, reply) => {
                (Some(refusal), reply.page.as_ref().map(Cow::Borrowed))
            }
            Problem::Checked { .. } => (None, None),
            _ => (None, Page::still(request.head).map(Cow::Owned)),
        };
        let grpc = grpc::content_type(request.survey.content_type);
        Self { problem, refusal, grpc, head: request.head, page, terms, grant, now }
    }

    /// What follows on the connection cannot be trusted to be a request, or must not be kept.
    pub(crate) fn closes(&self) -> bool {
        matches!(self.problem, Problem::Malformed(_) | Problem::Evicted)
    }

    fn wait(&self) -> Option<Duration> {
        let refusal = self.refusal.filter(|it| it.by != Refuser::Deny && !it.is_detour());
        refusal.map(|refusal| match self.page {
            Some(_) => refusal.retry_after,
            None => refusal.spread_retry_after(self.now.as_nanos()),
        })
    }

    /// In whole seconds.
    fn retry_after(&self) -> Option<u64> {
        self.wait()
            .map(|wait| wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into()).max(1))
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self.page.as_deref() {
            _ if self.grpc.is_some() => StatusCode::OK,
            Some(Page::Stylesheet | Page::Brand | Page::PuzzleScript | Page::OnwardScript) => {
                StatusCode::OK
            }
            Some(Page::Redirect { .. }) => StatusCode::TEMPORARY_REDIRECT,
            _ => self.problem.meaning().0,
        }
    }

    pub(crate) fn fields(&self, add: Add) {
        let mut digits = itoa::Buffer::new();
        // Some CDNs heed only `private`. A logo need not come again with each reload.
        let is_brand = matches!(self.page.as_deref(), Some(Page::Brand));
        add("cache-control", &[b"private, ", if is_brand { b"max-age=600" } else { b"no-store" }]);
        self.grant.iter().for_each(|grant| grant.fields(add));
        if let Some(seconds) = self.retry_after() {
            add("retry-after", &[digits.format(seconds).as_bytes()]);
        }
        if let Problem::Refused(refusal, reply) = self.problem {
            if let Some(allowance) = &refusal.allowance {
                additions::allowance(allowance, self.terms.style(), Fields::Raw(&[]), add);
            }
            if let (Some(cookie), None) = (&reply.cookie, self.grpc) {
                additions::cookie(cookie, self.terms, add);
            }
        }
        match (self.grpc, self.page.as_deref()) {
            (Some(kind), _) => {
                let (_, status, detail) = self.problem.meaning();
                let limit = self.refusal.map(|refusal| format!(" Limit: {}", refusal.by.name()));
                add("content-type", &[kind.as_bytes()]);
                add("grpc-status", &[digits.format(status).as_bytes()]);
                add("grpc-message", &[format!("{detail}{}", limit.unwrap_or_default()).as_bytes()]);
                if let Some(wait) = self.wait() {
                    add(
                        "grpc-retry-pushback-ms",
                        &[digits.format(wait.as_millis() + 1).as_bytes()],
                    );
                }
            }
            (None, Some(page)) => pages::fields(page, |name, value| add(name, &[value])),
            (None, None) => add("content-type", &[b"application/problem+json"]),
        }
        add("date", &[&additions::date(self.now)]);
    }

    /// Calls `take` with the body, in pieces: a page, or RFC 9457 with nothing that needs escaping.
    pub(crate) fn with_body<T>(&self, take: impl FnOnce(&[&str]) -> T) -> T {
        let (status, _, detail) = self.problem.meaning();
        let place = self.refusal.and_then(|refusal| refusal.place);
        match &self.page {
            _ if self.grpc.is_some() => take(&[]),
            Some(page) => {
                let occasion = Occasion {
                    head: self.head,
                    cause: self.problem.cause(),
                    wording: self.terms.wording(),
                    cookie_domain: self.terms.cookie_domain(),
                    place,
                    retry_after: self.retry_after(),
                };
                pages::with_body(page, &occasion, take)
            }
            None => {
                let (key, limit) =
                    self.refusal.map_or(("", ""), |refusal| (r#"","limit":""#, refusal.by.name()));
                let route = self.refusal.and_then(|refusal| refusal.route.as_deref());
                let figures = place.map(|it| {
                    format!(r#","place":{},"estimatedWaitSeconds":{}"#, it.number, it.seconds)
                });
                take(&[
                    r#"{"type":"about:blank","title":""#,
                    status.canonical_reason().unwrap_or_default(),
                    r#"","status":"#,
                    status.as_str(),
                    r#","detail":""#,
                    detail,
                    key,
                    limit,
                    route.map_or("", |_| r#"","route":""#),
                    route.unwrap_or_default(),
                    "\"",
                    figures.as_deref().unwrap_or_default(),
                    "}\n",
                ])
            }
        }
    }
}
