//! The admin endpoint: metrics and liveness. Nothing here changes any state.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use crate::snapshot::Snapshot;
use crate::telemetry::{METRICS_TYPE, render_metrics};

const CONNECTIONS: usize = 64;
/// How long one connection may hold its place, whatever it does. Scrapers simply reconnect.
const LIFETIME: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) async fn serve(listener: TcpListener, snapshots: watch::Receiver<Arc<Snapshot>>) {
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of descriptors, which the workers report.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let snapshots = snapshots.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| {
                let snapshot = Arc::clone(&snapshots.borrow());
                std::future::ready(Ok::<_, Infallible>(respond(&request, snapshot)))
            });
            let mut server = hyper::server::conn::http1::Builder::new();
            server
                .timer(TokioTimer::new())
                .keep_alive(false)
                .half_close(true)
                .max_buf_size(16 * 1024);
            // A client that breaks off or dawdles is its own concern.
            let _ = tokio::time::timeout(
                LIFETIME,
                server.serve_connection(TokioIo::new(stream), service),
            )
            .await;
            drop(place);
        });
    }
}

fn respond<B>(request: &Request<B>, snapshot: Arc<Snapshot>) -> Response<Full<Bytes>> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = page(
            StatusCode::METHOD_NOT_ALLOWED,
            TEXT,
            "only GET and HEAD are served here\n",
        );
        response
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match request.uri().path() {
        "/healthz" => page(StatusCode::OK, TEXT, "ok\n"),
        "/metrics" => match render_metrics(snapshot) {
            Ok(metrics) => page(StatusCode::OK, METRICS_TYPE, metrics),
            Err(_) => page(
                StatusCode::INTERNAL_SERVER_ERROR,
                TEXT,
                "cannot write the metrics\n",
            ),
        },
        _ => page(
            StatusCode::NOT_FOUND,
            TEXT,
            "no such page; try /metrics or /healthz\n",
        ),
    }
}

fn page(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
