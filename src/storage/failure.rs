//! What an object store's failure means: its kind, and a message without credentials.

use std::fmt::Display;

use http::StatusCode;
use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};

use super::bucket::{Bucket, TransientAnswer};
use super::profile::{NO_CREDENTIALS, failed_sign_in};
use super::transient::{self, causes};
use crate::Error;

/// S3 and STS send these under a status that is otherwise final, 200 included.
const TRANSIENT_CODES: [&str; 7] = [
    "InternalError",
    "ServiceUnavailable",
    "SlowDown",
    "RequestTimeout",
    "OperationAborted",
    "Throttling",
    "IDPCommunicationError",
];
/// Parts of the URLs at which the three clouds' machines ask for their own credentials.
const METADATA_PATHS: [&str; 3] = [
    "/latest/api/token",
    "/computeMetadata/",
    "/metadata/identity/",
];

pub(super) fn already_exists(location: &dyn Display) -> Error {
    Error::AlreadyExists(format!(
        "{location} already exists; choose another name, or ask to overwrite it"
    ))
}

/// The status and body of the answer that `error` stands for, if there was one.
fn answer_of(error: &object_store::Error) -> Option<(StatusCode, &str)> {
    let failed = causes(error).find_map(|cause| cause.downcast_ref::<RetryError>())?;
    Some((failed.status()?, failed.body().unwrap_or_default()))
}

/// The text of the first such element.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0.trim())
}

/// A delete is a batch that succeeds as a whole, with an outcome for each key. object_store gives
/// that only as text: `(code: SlowDown)` for S3, `(code: 503)` for Azure, `: 503 ...` for GCS.
fn is_transient_for_key(text: &str) -> bool {
    let by_code = |code: &str| text.contains(&format!("(code: {code})"));
    let statuses = (400..600).filter_map(|status| StatusCode::from_u16(status).ok());
    TRANSIENT_CODES.into_iter().any(by_code)
        || (statuses.filter(|status| transient::is_transient(*status)))
            .any(|status| by_code(status.as_str()) || text.contains(&format!(": {status}")))
}

/// Whether a store would not complete an upload because the object exists or the parts are gone.
/// Azure discards a blob's waiting parts whenever anyone writes that blob.
pub(super) fn is_overtaken(error: &object_store::Error) -> bool {
    answer_of(error).is_some_and(|(status, body)| {
        matches!(
            status,
            StatusCode::NOT_FOUND | StatusCode::PRECONDITION_FAILED
        ) || matches!(
            element(body, "Code"),
            Some("InvalidBlockList" | "PreconditionFailed")
        )
    })
}

/// The error for a failed request about `key`. `verb` says what the request was to do.
pub(super) fn classify(
    bucket: &Bucket,
    key: &dyn Display,
    verb: &str,
    error: &object_store::Error,
) -> Error {
    use object_store::Error as E;
    let failed = |cause: &str| format!("cannot {verb} {key}: {}", bucket.quote(cause));
    let text = error.to_string();
    if let Some(signing_in) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return failed_sign_in(failed(&signing_in.to_string()), signing_in.is_transient());
    }
    if let Some(http) = causes(error).find_map(|cause| cause.downcast_ref::<HttpError>()) {
        let message = failed(&transient::root_cause(error));
        let busy = causes(error).find_map(|cause| cause.downcast_ref::<TransientAnswer>());
        if busy.is_none() && METADATA_PATHS.iter().any(|path| text.contains(path)) {
            return Error::Storage(format!("{message}; {NO_CREDENTIALS}"));
        }
        if http.kind() == HttpErrorKind::InvalidRequest || transient::is_tls_failure(error) {
            return Error::Storage(message + "; check the endpoint");
        }
        return Error::Transient {
            message,
            retry_after: busy.and_then(|busy| busy.retry_after),
        };
    }
    let (status, body) = answer_of(error).unzip();
    let field = |name| element(body?, name);
    // The other elements of S3's errors repeat the request's session token and signature.
    let cause = match (status, field("Code")) {
        (Some(status), Some(code)) => {
            let reason = field("Message").unwrap_or_default();
            format!("the server answered {status}: {code}. {reason}")
        }
        _ => text.clone(),
    };
    let is_transient = match (status, field("Code")) {
        (_, Some(code)) => TRANSIENT_CODES.contains(&code),
        // An error in the body of a 200, cut off before its code.
        (Some(status), None) => status.is_success(),
        (None, None) => verb == "delete" && is_transient_for_key(&text),
    };
    match error {
        _ if is_transient => Error::Transient {
            message: failed(&cause),
            retry_after: None,
        },
        _ if matches!(field("Code"), Some("NoSuchBucket" | "ContainerNotFound")) => {
            Error::NotFound(format!("the bucket {} does not exist", bucket.url))
        }
        _ if status == Some(StatusCode::RANGE_NOT_SATISFIABLE) => Error::Corrupt(format!(
            "{key} is shorter than it was; it is damaged or was cut short"
        )),
        E::NotFound { .. } => Error::NotFound(format!("{key} does not exist")),
        // object_store says so of every 409, such as Azure's for reading an archived blob.
        E::AlreadyExists { .. } if verb == "write" => already_exists(key),
        E::Precondition { .. } if verb == "read" => {
            Error::Storage(failed("it was replaced while being read"))
        }
        E::PermissionDenied { .. } | E::Unauthenticated { .. } => {
            let code = field("Code").map_or(String::new(), |code| format!(" ({code})"));
            Error::Storage(failed(&format!(
                "access was denied{code}; check the credentials in storage_options or the \
                 environment, and that they may also list the bucket"
            )))
        }
        _ => Error::Storage(failed(&cause)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_key_of_a_batch_is_retried_on_the_same_terms_as_a_request() {
        for (text, expected) in [
            ("failed for key a: Slow down. (code: SlowDown)", true),
            ("failed for key a: Denied (code: AccessDenied)", false),
            ("failed for key a: Server busy (code: 503)", true),
            ("failed for key a: Lease is missing (code: 412)", false),
            ("failed for a: 429 Too Many Requests Rate exceeded", true),
            ("failed for 503: 400 Bad Request Invalid", false),
        ] {
            assert_eq!(is_transient_for_key(text), expected, "{text}");
        }
    }
}
