//! A sidecar's identity, from the API server's review of its token.

use futures::future::BoxFuture;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewStatus};
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Semaphore;
use tonic::Status;
use tracing::warn;
use weir_protocol::AUDIENCE;

use super::call;
use crate::control::Authenticator;
use crate::fleet::PodId;

/// So that a flood of streams is not a flood on the API server.
const MAX_REVIEWS_AT_ONCE: usize = 16;

pub(super) struct TokenReviewer {
    reviews: Api<TokenReview>,
    room: Semaphore,
}

impl TokenReviewer {
    pub(super) fn new(client: &Client) -> Self {
        Self { reviews: Api::all(client.clone()), room: Semaphore::new(MAX_REVIEWS_AT_ONCE) }
    }

    async fn review(&self, token: &str) -> anyhow::Result<TokenReviewStatus> {
        let _place = self.room.acquire().await?;
        let review = serde_json::from_value(
            json!({"metadata": {}, "spec": {"token": token, "audiences": [AUDIENCE]}}),
        )?;
        Ok(call(self.reviews.create(&PostParams::default(), &review))
            .await?
            .status
            .unwrap_or_default())
    }
}

impl Authenticator for TokenReviewer {
    fn identify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<PodId, Status>> {
        Box::pin(async move {
            let review = self.review(token).await.map_err(|error| {
                warn!("cannot review a token: {error:#}");
                Status::unavailable("cannot review the token")
            })?;
            // An authenticator that ignores audiences answers with the API server's own.
            let is_ours = review.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
            if review.authenticated != Some(true) || !is_ours {
                return Err(Status::unauthenticated(format!(
                    "the token is not valid for {AUDIENCE}"
                )));
            }
            pod_of(review).ok_or_else(|| Status::permission_denied("the token is bound to no pod"))
        })
    }
}

fn pod_of(review: TokenReviewStatus) -> Option<PodId> {
    let user = review.user?;
    let account = user.username?;
    let (namespace, _) = account.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let uid = user.extra?.remove("authentication.kubernetes.io/pod-uid")?.pop()?;
    Some(PodId { namespace: namespace.into(), uid })
}
