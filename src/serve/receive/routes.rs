//! What remote write and OTLP each say about headers, statuses and the bodies of answers.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::{StatusCode, header};

use super::inbox::{Inbox, Receipt};
use crate::otlp::ExportFormat;
use crate::prometheus::{LeftOut, WRITTEN_HEADERS, WriteMessage};
use crate::serve::body::Encoding;
use crate::serve::refusal::Refusal;
use crate::source::Signal;

const PROTOBUF: &str = "application/x-protobuf";
/// The most tags that the rows of one OTLP request may have in all.
const MAX_TAGS: usize = 1 << 24;

pub(super) fn router(inbox: Arc<Inbox>) -> Router {
    let mut router = Router::new().route("/api/v1/write", post(remote_write));
    for signal in [Signal::Metrics, Signal::Logs, Signal::Traces] {
        let handler = move |State(inbox), request| export(inbox, signal, request);
        router = router.route(&format!("/v1/{signal}"), post(handler));
    }
    router.with_state(inbox)
}

/// The media type in lower case, and its parameter `proto`.
fn content_type(request: &Request) -> Option<(String, Option<String>)> {
    let text = String::from_utf8_lossy(request.headers().get(header::CONTENT_TYPE)?.as_bytes());
    let mut parts = text.split(';').map(str::trim);
    let media = parts.next()?.to_ascii_lowercase();
    let mut parameters = parts.filter_map(|part| part.split_once('='));
    let proto = parameters.find(|(name, _)| name.eq_ignore_ascii_case("proto"));
    Some((media, proto.map(|(_, name)| name.trim_matches('"').into())))
}

fn unsupported(request: &Request, wanted: &str) -> Refusal {
    let message = match request.headers().get(header::CONTENT_TYPE) {
        Some(given) => format!("Content-Type {given:?} is not taken here; send {wanted}"),
        None => format!("the request has no Content-Type; send {wanted}"),
    };
    Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}

/// How many rows were left out and why, if any were.
fn rejection(LeftOut { rows, cause }: LeftOut) -> Option<(u64, String)> {
    let message = format!(
        "{rows} rows were refused, and any others are stored: {}",
        cause?
    );
    Some((rows, message))
}

async fn remote_write(State(inbox): State<Arc<Inbox>>, request: Request) -> Response {
    // As for Prometheus, a request that names no message is one of 1.0.
    let message = match content_type(&request) {
        None => Some(WriteMessage::V1),
        Some((media, _)) if media != PROTOBUF => None,
        Some((_, name)) => name.map_or(Some(WriteMessage::V1), |name| WriteMessage::named(&name)),
    };
    let Some(message) = message else {
        let wanted = format!("{PROTOBUF}, with ;proto=io.prometheus.write.v2.Request for 2.0");
        return unsupported(&request, &wanted).into_response();
    };
    let decode = move |body: &[u8]| message.decode(body);
    let received = inbox.receive(request, (Signal::Metrics, Encoding::Snappy), decode);
    let (written, mut response) = match received.await {
        Ok(Receipt { written, left_out }) => match rejection(left_out) {
            None => (written, StatusCode::NO_CONTENT.into_response()),
            Some((_, why)) => (
                written,
                Refusal::new(StatusCode::BAD_REQUEST, why).into_response(),
            ),
        },
        Err(refusal) => ([0; 3], for_senders(refusal).into_response()),
    };
    for (name, count) in WRITTEN_HEADERS.into_iter().zip(written) {
        response.headers_mut().insert(name, count.into());
    }
    response
}

async fn export(inbox: Arc<Inbox>, signal: Signal, request: Request) -> Response {
    let media = content_type(&request).map(|(media, _)| media);
    let formats = [ExportFormat::Protobuf, ExportFormat::Json];
    let format = (formats.into_iter()).find(|format| media.as_deref() == Some(format.media_type()));
    let received = match format {
        None => Err(unsupported(
            &request,
            "application/x-protobuf or application/json",
        )),
        Some(format) => {
            let decode =
                move |body: &[u8]| Ok((format.decode(body, signal, MAX_TAGS)?, LeftOut::default()));
            (inbox.receive(request, (signal, Encoding::Identity), decode)).await
        }
    };
    let format = format.unwrap_or(ExportFormat::Json);
    let media = [(header::CONTENT_TYPE, format.media_type())];
    match received {
        Ok(receipt) => (media, format.success(signal, rejection(receipt.left_out))).into_response(),
        Err(refusal) => {
            let body = format.failure(refusal.message.clone());
            for_senders(refusal).with_body((media, body))
        }
    }
}

/// Neither protocol's senders retry a 408, although a slow network is no fault of their rows.
fn for_senders(refusal: Refusal) -> Refusal {
    match refusal.status {
        StatusCode::REQUEST_TIMEOUT => {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, refusal.message)
        }
        _ => refusal,
    }
}
