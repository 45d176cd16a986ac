//! A client of the control stream that shows any token it likes.

use tokio_stream::StreamExt;
use tonic::Code;
use weir_protocol::bootstrap::Operator;
use weir_protocol::{FromSidecar, Hello, ToSidecar, VERSION};
use weir_sidecar::Connector;

/// The first thing that the operator says, or the code that it refuses with.
pub async fn first_message(operator: &Operator, token: Option<&str>) -> Result<ToSidecar, Code> {
    let hello = Hello { version: VERSION.into(), ..Hello::default() };
    let messages = tokio_stream::once(FromSidecar::Hello(hello).into_wire());
    let mut request = tonic::Request::new(messages.chain(tokio_stream::pending()));
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    let mut client = Connector::new(operator).unwrap().connect(&operator.address).await.unwrap();
    let mut inbox = client.attach(request).await.map_err(|status| status.code())?.into_inner();
    let message = inbox.message().await.map_err(|status| status.code())?.ok_or(Code::Ok)?;
    Ok(ToSidecar::from_wire(message).unwrap().unwrap())
}
