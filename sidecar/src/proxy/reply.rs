//! Every answer that the sidecar gives in the app's stead.

use std::io::ErrorKind;

use http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, RETRY_AFTER, SET_COOKIE,
};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use weir_limiter::caller::{COOKIE_LIFETIME, COOKIE_NAME, Invitation};
use weir_limiter::{Refusal, Refuser};

use super::body::Body;
use super::upload::Fault;
use super::upstream::Failure;
use crate::challenge;

pub(super) enum Problem {
    Refused(Refusal, Option<Invitation>),
    /// With a sentence that says how.
    Ambiguous(&'static str),
    Upload(Fault),
    BadGateway,
    GatewayTimeout,
    NotAForwardProxy,
}

/// The form of error that a caller understands.
#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Http,
    /// With the content type to answer in.
    Grpc(&'static str),
}

impl Dialect {
    pub(super) fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc(_))
    }

    pub(super) fn of(head: &Parts) -> Self {
        let sent = head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        ["application/grpc-web-text", "application/grpc-web", "application/grpc"]
            .into_iter()
            .find(|kind| sent.starts_with(kind.as_bytes()))
            .map_or(Self::Http, Self::Grpc)
    }
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        match failure {
            Failure::Connect(error) if error.kind() == ErrorKind::TimedOut => Self::GatewayTimeout,
            Failure::Silent(_) => Self::GatewayTimeout,
            _ => Self::BadGateway,
        }
    }
}

impl Problem {
    /// The HTTP status, the gRPC status, and a sentence.
    fn meaning(&self) -> (StatusCode, u16, &'static str) {
        match self {
            Self::Refused(refusal, _) => match refusal.by {
                Refuser::Deny => (StatusCode::FORBIDDEN, 7, "This address is denied."),
                Refuser::Limit(_) => (StatusCode::TOO_MANY_REQUESTS, 8, "A rate limit is used up."),
                Refuser::TokenBucket | Refuser::Queue => {
                    (StatusCode::TOO_MANY_REQUESTS, 8, "The service is at capacity.")
                }
                Refuser::Behavior => {
                    (StatusCode::TOO_MANY_REQUESTS, 8, "This client behaves like a flood.")
                }
                Refuser::Challenge => {
                    (StatusCode::TOO_MANY_REQUESTS, 8, "Load a page in a browser first.")
                }
            },
            Self::Ambiguous(detail) => (StatusCode::BAD_REQUEST, 13, detail),
            Self::Upload(Fault::Broken) => {
                (StatusCode::BAD_REQUEST, 13, "The request's body is malformed.")
            }
            Self::Upload(Fault::TooSlow) => {
                (StatusCode::REQUEST_TIMEOUT, 4, "The request's body came too slowly.")
            }
            Self::Upload(Fault::NoRoom) => {
                (StatusCode::SERVICE_UNAVAILABLE, 14, "Too many requests are open.")
            }
            Self::BadGateway => (StatusCode::BAD_GATEWAY, 14, "The app did not answer."),
            Self::GatewayTimeout => (StatusCode::GATEWAY_TIMEOUT, 14, "The app took too long."),
            Self::NotAForwardProxy => {
                (StatusCode::NOT_IMPLEMENTED, 12, "CONNECT is not supported.")
            }
        }
    }

    pub(super) fn reply(&self, dialect: Dialect) -> Response<Body> {
        let (status, grpc_status, detail) = self.meaning();
        let (refusal, invitation) = match self {
            Self::Refused(refusal, invitation) => (Some(refusal), invitation.as_ref()),
            _ => (None, None),
        };
        let mut response = Response::new(Body::EMPTY);
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        let wait = refusal.filter(|refusal| refusal.by != Refuser::Deny).map(|r| r.retry_after);
        if let Some(wait) = wait {
            let seconds = wait.as_nanos().div_ceil(1_000_000_000).max(1) as u64;
            headers.insert(RETRY_AFTER, seconds.into());
        }
        if let Dialect::Grpc(kind) = dialect {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
            headers.insert("grpc-status", grpc_status.into());
            let limit = refusal.map(|refusal| format!(" Limit: {}", refusal.by.name()));
            if let Ok(message) = format!("{detail}{}", limit.unwrap_or_default()).try_into() {
                headers.insert("grpc-message", message);
            }
            if let Some(wait) = wait {
                headers.insert("grpc-retry-pushback-ms", (wait.as_millis() as u64 + 1).into());
            }
            return response;
        }
        if matches!(self, Self::Ambiguous(_) | Self::Upload(_)) {
            // What follows on the connection cannot be trusted to be a request.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        match invitation {
            Some(Invitation::Puzzle { puzzle, seconds }) => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
                headers.extend(
                    challenge::SECURITY_POLICY
                        .clone()
                        .map(|policy| (CONTENT_SECURITY_POLICY, policy)),
                );
                *response.status_mut() = status;
                return response.map(|_| Body::whole(challenge::page(puzzle, *seconds)));
            }
            Some(Invitation::Cookie(value)) => {
                let seconds = COOKIE_LIFETIME.as_secs();
                let line = format!(
                    "{COOKIE_NAME}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax"
                );
                headers.extend(HeaderValue::try_from(line).map(|line| (SET_COOKIE, line)));
            }
            None => {}
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        let body = Details {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail,
            limit: refusal.map(|refusal| refusal.by.name()),
        };
        let mut body = serde_json::to_vec(&body).unwrap_or_default();
        body.push(b'\n');
        *response.status_mut() = status;
        *response.body_mut() = Body::whole(body);
        response
    }
}

/// RFC 9457.
#[derive(serde::Serialize)]
struct Details<'a> {
    r#type: &'a str,
    title: &'a str,
    status: u16,
    detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<&'a str>,
}
