//! Admission: injects pods, and refuses a policy that would not compile.
//!
//! The CRD's schema refuses bad policies without the operator. This check runs first, and adds
//! what a schema cannot: every rule of `weir check`, in the same words.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use kube::Client;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::timeout;
use weir_protocol::bootstrap::Operator;

use super::API_TIMEOUT;
use super::namespaces::Namespaces;
use super::reply::{JSON, Reply, TEXT, reply};
use crate::command::Options;
use crate::fleet::Fleet;
use crate::inject::{Context, inject, injection, skip};
use crate::room::{Place, Room};
use crate::tls::{self, Identity};

/// The old and the new object, each as large as the API server allows.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// For all reviews together. They are counted as sent and as parsed. Each counts as at least the second.
const MAX_HELD_BYTES: usize = 24 << 20;
const LEAST_BYTES: usize = 16 << 10;

type Asked = AdmissionRequest<DynamicObject>;

pub(super) struct Webhook {
    namespaces: Namespaces,
    fleet: Arc<Mutex<Fleet>>,
    identity: Arc<Identity>,
    options: Arc<Options>,
    server_name: String,
    room: Arc<Room>,
}

impl Webhook {
    pub(super) fn new(
        client: &Client,
        fleet: &Arc<Mutex<Fleet>>,
        identity: &Arc<Identity>,
        options: &Arc<Options>,
        server_name: &str,
    ) -> Arc<Self> {
        Arc::new(Self {
            namespaces: Namespaces::new(client, options),
            fleet: fleet.clone(),
            identity: identity.clone(),
            options: options.clone(),
            server_name: server_name.into(),
            room: Room::new(MAX_HELD_BYTES),
        })
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener) {
        let identity = self.identity.clone();
        let service = move |peer, _| {
            let webhook = self.clone();
            service_fn(move |request| {
                let webhook = webhook.clone();
                async move { Ok::<_, Infallible>(webhook.answer(request, peer).await) }
            })
        };
        tls::serve_each((listener, tls::MAX_API_CONNECTIONS), || identity.config(), service).await;
    }

    async fn answer(&self, request: Request<Incoming>, peer: IpAddr) -> Reply {
        // Any pod can reach this port, and an injected pod's spec holds its policy.
        if !self.identity.is_webhook_path(request.uri().path()) {
            return reply(StatusCode::FORBIDDEN, TEXT, "only the API server may call the webhook");
        }
        let place = self.room.enter(peer, LEAST_BYTES);
        match place.eviction.run_until_cancelled(self.review(request, &place)).await {
            Some(Ok(response)) => {
                reply(StatusCode::OK, JSON, json!(response.into_review()).to_string())
            }
            Some(Err(error)) => reply(StatusCode::BAD_REQUEST, TEXT, format!("{error:#}")),
            None => reply(StatusCode::TOO_MANY_REQUESTS, TEXT, "too many reviews at once"),
        }
    }

    async fn review(&self, request: Request<Incoming>, place: &Place) -> Result<AdmissionResponse> {
        let body = Limited::new(request.into_body(), MAX_REVIEW_BYTES).map_frame(|frame| {
            place.grow(frame.data_ref().map_or(0, |data| data.len()));
            frame
        });
        let body =
            timeout(API_TIMEOUT, body.collect()).await?.map_err(anyhow::Error::from_boxed)?;
        let body = body.to_bytes();
        let parsed_bytes = body
            .iter()
            .map(|byte| match byte {
                b'{' => 700,
                b',' | b'[' => 64,
                _ => 0,
            })
            .sum();
        ensure!(parsed_bytes <= MAX_HELD_BYTES, "the review has too many parts");
        place.grow(parsed_bytes);
        let review: AdmissionReview<DynamicObject> = serde_json::from_slice(&body)?;
        let request: Asked = review.try_into()?;
        let object = request.object.as_ref().context("there is no object")?;
        if request.kind.kind == "Pod" {
            self.admit_pod(&request, object).await
        } else {
            Ok(admit_policy(&request, object))
        }
    }

    async fn admit_pod(
        &self,
        request: &Asked,
        object: &DynamicObject,
    ) -> Result<AdmissionResponse> {
        let (namespace, pod) =
            (request.namespace.as_deref().context("a pod with no namespace")?, json!(object));
        let injected = match self.namespaces.survey(namespace).await {
            Ok(mut survey) => {
                let labels = object.metadata.labels.clone().unwrap_or_default();
                let (planned, wants_cpu, has_redirected) = {
                    let fleet = self.fleet.lock();
                    (
                        fleet.starting_plan(namespace, &labels),
                        fleet.wants_cpu(namespace, &labels),
                        fleet.has_redirected(namespace),
                    )
                };
                survey.surroundings.is_unsure = survey.is_restricted.is_none() && !has_redirected;
                let context = Context {
                    defaults: &self.options.sidecar,
                    operator: Operator {
                        address: format!("{}:{}", self.server_name, self.options.control_port),
                        server_name: self.server_name.clone(),
                        ca: self.identity.ca().context("no CA yet")?,
                    },
                    is_restricted: survey.is_restricted == Some(true),
                    plan: &planned.starting,
                    wants_cpu,
                    surroundings: &survey.surroundings,
                    nonce: &request.uid,
                };
                inject(&pod, &context)
            }
            Err(_) if injection(&pod).is_some() => return Ok(request.into()),
            Err(_) => skip(
                &pod,
                pod.clone(),
                "the operator could not read the namespace's rules; restart the pod",
            ),
        };
        let mut response = AdmissionResponse::from(request);
        response.warnings = injected.warning.map(|warning| vec![warning]);
        Ok(if injected.patch.is_empty() {
            response
        } else {
            response.with_patch(injected.patch)?
        })
    }
}

fn admit_policy(request: &Asked, object: &DynamicObject) -> AdmissionResponse {
    let (mut response, spec) = (AdmissionResponse::from(request), &object.data["spec"]);
    // An old, bad policy must still take a label, or lose a finalizer.
    if request.old_object.as_ref().is_some_and(|old| old.data["spec"] == *spec) {
        return response;
    }
    let warnings = match &*request.kind.kind {
        "AddressList" => weir_policy::lists::read_list(spec).map(|_| Vec::new()),
        "RateLimitOverride" => weir_policy::read_override(spec).map(|_| Vec::new()),
        _ => weir_policy::compile_json("", spec).map(|compiled| compiled.warnings),
    };
    match warnings {
        Ok(warnings) => response.warnings = Some(warnings),
        Err(error) => {
            response = response.deny(error);
            response.result.code = 400;
        }
    }
    response
}
