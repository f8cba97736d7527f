//! A bucket of S3, GCS or Azure: its settings, and the client that they make.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::header::{ACCEPT_ENCODING, IF_NONE_MATCH, RANGE};
use http::{HeaderValue, Method, StatusCode};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use parking_lot::Mutex;

use super::profile::{self, Credentials, Profile};
use super::retry::Retrier;
use super::runtime::install_tls;
use super::secrets::{self, StorageOptions};
use super::transient;
use crate::core::job::PerProcess;
use crate::{Error, Result};

/// Clients are kept for their connections and retry budgets; rotating keys must not pile them up.
const MAX_CLIENTS: usize = 64;

/// The one setting that is not object_store's.
const PROFILE: &str = "aws_profile";

static CLIENTS: PerProcess<Mutex<HashMap<Bucket, Client>>> = PerProcess::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Provider {
    S3,
    Gcs,
    Azure,
}

impl Provider {
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" => Some(Self::S3),
            "gs" | "gcs" => Some(Self::Gcs),
            "az" | "azure" | "abfs" | "abfss" | "adl" => Some(Self::Azure),
            _ => None,
        }
    }

    fn variable_prefix(self) -> &'static str {
        match self {
            Self::S3 => "AWS_",
            Self::Gcs => "GOOGLE_",
            Self::Azure => "AZURE_",
        }
    }

    fn common_settings(self) -> &'static str {
        match self {
            Self::S3 => "access_key_id, secret_access_key, region and endpoint",
            Self::Gcs => "service_account, bearer_token and base_url",
            Self::Azure => "account_name, account_key, sas_token and endpoint",
        }
    }

    /// Whether an option's name starts with this provider's, as `aws_region` does.
    fn is_named_in(self, option: &str) -> bool {
        option
            .to_ascii_uppercase()
            .starts_with(self.variable_prefix())
    }

    /// The settings that are each a way to sign in. Given several, object_store picks one by its
    /// own order, whichever of them the caller gave.
    fn rival_credentials(self) -> &'static [&'static str] {
        match self {
            Self::S3 => &["aws_access_key_id", "aws_web_identity_token_file"],
            Self::Gcs => &[
                "google_bearer_token",
                "google_service_account",
                "google_service_account_key",
                "google_application_credentials",
            ],
            Self::Azure => &[
                "azure_storage_token",
                "azure_storage_account_key",
                "azure_federated_token_file",
                "azure_storage_client_secret",
                "azure_storage_sas_key",
            ],
        }
    }

    /// object_store's own name for a setting, which has several spellings.
    fn setting(self, name: &str) -> Option<String> {
        fn canonical<K: FromStr + AsRef<str>>(name: &str) -> Option<String> {
            name.parse::<K>().ok().map(|key| key.as_ref().to_owned())
        }
        let name = name.to_ascii_lowercase();
        match self {
            Self::S3 => canonical::<AmazonS3ConfigKey>(match name.as_str() {
                // The names that pandas and fsspec users know.
                "key" => "access_key_id",
                "secret" => "secret_access_key",
                "anon" => "skip_signature",
                "region_name" => "region",
                "profile" | "profile_name" | "aws_profile" => return Some(PROFILE.into()),
                name => name,
            }),
            Self::Gcs => canonical::<GoogleConfigKey>(&name),
            Self::Azure => canonical::<AzureConfigKey>(&name),
        }
    }
}

/// What is needed to reach a bucket. It holds no connection, so it survives a fork.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Bucket {
    pub provider: Provider,
    /// `scheme://name`.
    pub url: String,
    pub options: StorageOptions,
    /// The environment as it was when the location was parsed, overridden by `options`.
    settings: BTreeMap<String, String>,
    sign_in: SignIn,
}

/// Where a bucket's credentials come from.
#[derive(Clone, PartialEq, Eq, Hash)]
enum SignIn {
    /// object_store finds them by the settings, or asks the machine's metadata service.
    Settings,
    Profile(Profile),
    /// There are none, and the metadata service is not to be asked.
    Nowhere,
}

/// Chooses how to sign in to S3, and adds the settings of the profile if that is the way. `named`
/// is the profile in `storage_options`, which outranks all but the credentials there.
fn sign_in_to_s3(
    named: Option<&str>,
    given: &BTreeMap<String, String>,
    settings: &mut BTreeMap<String, String>,
) -> Result<SignIn> {
    let has_credentials = |settings: &BTreeMap<String, String>| {
        let is_unsigned = (settings.get("aws_skip_signature"))
            .is_some_and(|value| ["true", "1", "on", "yes", "y"].contains(&&*value.to_lowercase()));
        let rivals = Provider::S3.rival_credentials().iter();
        is_unsigned
            || (rivals.chain(&["aws_secret_access_key"])).any(|name| settings.contains_key(*name))
    };
    if has_credentials(given) || (named.is_none() && has_credentials(settings)) {
        return Ok(SignIn::Settings);
    }
    let profile = Profile::new(named);
    let found = profile.settings()?;
    let has_region = [given, settings]
        .iter()
        .any(|s| s.contains_key("aws_default_region"));
    for (name, value) in found.settings {
        if name != "aws_region" || !has_region {
            settings.entry(name).or_insert(value);
        }
    }
    let names_a_service =
        |name: &String| name.contains("_container_") || name.contains("metadata_");
    let may_ask_machine = settings.keys().chain(given.keys()).any(names_a_service)
        || !std::env::var("AWS_EC2_METADATA_DISABLED")
            .is_ok_and(|v| v.eq_ignore_ascii_case("true"));
    Ok(match found.signs_in {
        true => SignIn::Profile(profile),
        false if may_ask_machine || has_credentials(settings) => SignIn::Settings,
        false => SignIn::Nowhere,
    })
}

impl Bucket {
    pub fn new(provider: Provider, name: &str, options: &StorageOptions) -> Result<Self> {
        let scheme = match provider {
            Provider::S3 => "s3",
            Provider::Gcs => "gs",
            Provider::Azure if name.contains('@') => "abfss",
            Provider::Azure => "az",
        };
        let mut given = BTreeMap::new();
        // One call may reach two providers. Their options are then told apart by their prefixes.
        let is_addressed = options.iter().any(|(name, _)| provider.is_named_in(name));
        for (name, value) in options.iter() {
            if let Some(name) = provider.setting(name) {
                given.insert(name, value.to_owned());
                continue;
            }
            let providers = [Provider::S3, Provider::Gcs, Provider::Azure].into_iter();
            let mut owners = providers.filter(|other| other.setting(name).is_some());
            match owners.next() {
                Some(owner) if is_addressed && owner.is_named_in(name) => {}
                Some(_) => {
                    return Err(Error::Argument(format!(
                        "storage_options has {name:?}, which {scheme}:// locations do not take; \
                         theirs include {}. For two providers in one call, start every name with \
                         aws_, google_ or azure_",
                        provider.common_settings()
                    )));
                }
                None => {
                    return Err(Error::Argument(format!(
                        "storage_options has the unknown key {name:?}; use object_store's names, \
                         such as {}",
                        provider.common_settings()
                    )));
                }
            }
        }
        let mut settings: BTreeMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| {
                let name = name.to_str()?;
                name.starts_with(provider.variable_prefix()).then_some(())?;
                let value = value.into_string().ok().filter(|value| !value.is_empty())?;
                Some((provider.setting(name)?, value))
            })
            .collect();
        // These variables would otherwise spoil or outrank what the caller gave.
        for (option, variable) in [
            ("aws_access_key_id", "aws_session_token"),
            ("aws_web_identity_token_file", "aws_secret_access_key"),
            ("aws_endpoint", "aws_endpoint_url_s3"),
        ] {
            if given.contains_key(option) {
                settings.remove(variable);
            }
        }
        let rivals = provider.rival_credentials();
        if rivals.iter().any(|name| given.contains_key(*name)) {
            settings.retain(|name, _| !rivals.contains(&name.as_str()));
        }
        settings.remove(PROFILE);
        let named = given.remove(PROFILE).filter(|name| !name.is_empty());
        let sign_in = match provider {
            Provider::S3 => sign_in_to_s3(named.as_deref(), &given, &mut settings)?,
            _ => SignIn::Settings,
        };
        settings.extend(given);
        let mut bucket = Self {
            provider,
            url: format!("{scheme}://{name}"),
            options: options.clone(),
            settings,
            sign_in,
        };
        if bucket.endpoint().is_some_and(|e| e.starts_with("http://")) {
            let allow_http = bucket.settings.entry("allow_http".into());
            allow_http.or_insert_with(|| "true".into());
        }
        Ok(bucket)
    }

    fn endpoint(&self) -> Option<&str> {
        let names = [
            "aws_endpoint_url_s3",
            "aws_endpoint",
            "azure_storage_endpoint",
            "google_base_url",
        ];
        let mut values = names.iter().filter_map(|name| self.settings.get(*name));
        values.next().map(String::as_str)
    }

    /// The bucket, the server that it is on, and the account where one is named. A server with
    /// tenants gives each its own bucket of one name.
    pub fn identity(&self) -> String {
        let server = match self.endpoint().map(url::Url::parse) {
            Some(Ok(endpoint)) => super::http::identity(&endpoint),
            _ => String::new(),
        };
        let account = match &self.sign_in {
            SignIn::Profile(profile) => profile.own_name(),
            _ => (self.settings.get("azure_storage_account_name")).map(String::as_str),
        };
        format!("{server}{}|{}", account.unwrap_or_default(), self.url)
    }

    /// `text` without this bucket's credentials.
    pub fn quote(&self, text: &str) -> String {
        let issued = profile::secrets();
        let secret = |name: &str| {
            ["key", "secret", "token", "sas", "proxy_url"]
                .iter()
                .any(|word| name.contains(word))
        };
        // A service account's key is often given where the name of its file belongs.
        let values = (self.settings.iter())
            .filter(|(name, value)| secret(name) || value.trim_start().starts_with('{'));
        let endpoint = self.endpoint().and_then(|text| url::Url::parse(text).ok());
        let in_endpoint = endpoint
            .iter()
            .flat_map(|url| [url.password(), url.query()]);
        let values = (values.map(|(_, value)| value).chain(&issued)).map(String::as_str);
        secrets::quote(text, values.chain(in_endpoint.flatten()))
    }

    /// This process's client for the bucket.
    pub fn client(&self) -> Result<Client> {
        let clients = CLIENTS.get(|| Ok(Mutex::default()))?;
        let mut clients = clients.lock();
        if let Some(client) = clients.get(self) {
            return Ok(client.clone());
        }
        let store = self.connect().map_err(|error| {
            Error::Argument(format!(
                "cannot use {}: {}; check storage_options and the {}* environment variables",
                self.url,
                self.quote(&error.to_string()),
                self.provider.variable_prefix()
            ))
        })?;
        if clients.len() == MAX_CLIENTS {
            clients.clear();
        }
        let client = Client {
            store,
            retrier: Retrier::default(),
        };
        clients.insert(self.clone(), client.clone());
        Ok(client)
    }

    fn connect(&self) -> object_store::Result<Arc<dyn BucketStore>> {
        install_tls();
        let no_retries = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        // The default allows 30 s for a whole request, too little for a part on a slow line.
        let timeouts = ClientOptions::new()
            .with_timeout(Duration::from_secs(300))
            .with_read_timeout(Duration::from_secs(60));
        let with_credentials = |of| AmazonS3Builder::new().with_credentials(Credentials::of(of));
        macro_rules! build {
            ($builder:expr) => {{
                let mut builder = $builder
                    .with_url(&self.url)
                    .with_retry(no_retries)
                    .with_client_options(timeouts)
                    .with_http_connector(Connector(self.provider));
                for (name, value) in &self.settings {
                    builder = builder.with_config(name.parse()?, value);
                }
                Arc::new(builder.build()?)
            }};
        }
        Ok(match self.provider {
            Provider::S3 => build!(match &self.sign_in {
                SignIn::Settings => AmazonS3Builder::new(),
                SignIn::Profile(profile) => with_credentials(Some(profile.clone())),
                SignIn::Nowhere => with_credentials(None),
            }),
            Provider::Gcs => build!(GoogleCloudStorageBuilder::new()),
            Provider::Azure => build!(MicrosoftAzureBuilder::new()),
        })
    }
}

/// Parts and pages are requested one by one, as only so can a failed one be sent again.
pub(super) trait BucketStore: ObjectStore + MultipartStore + PaginatedListStore {}
impl<T: ObjectStore + MultipartStore + PaginatedListStore> BucketStore for T {}

#[derive(Clone)]
pub(super) struct Client {
    pub store: Arc<dyn BucketStore>,
    pub retrier: Retrier,
}

/// An answer that a retry may cure. object_store would drop its headers.
#[derive(Debug)]
pub(super) struct TransientAnswer {
    status: StatusCode,
    pub retry_after: Option<Duration>,
}

impl fmt::Display for TransientAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server answered {}", self.status)
    }
}

impl std::error::Error for TransientAnswer {}

#[derive(Debug)]
struct Connector(Provider);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service(self.0, client)))
    }
}

tokio::task_local! {
    /// Set while an upload is being completed that must not replace an object.
    pub(super) static KEEPS_EXISTING: bool;
}

/// Adds the headers that object_store has no option for, and turns transient answers into
/// [`TransientAnswer`] errors. Neither header has to be among the signed ones.
#[derive(Debug)]
struct Service(Provider, HttpClient);

#[async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let completes_upload = request
            .uri()
            .query()
            .is_some_and(|q| q.contains("uploadId="));
        let reads_object =
            request.method() == Method::HEAD || request.headers().contains_key(RANGE);
        let added = match self.0 {
            Provider::S3 if completes_upload && KEEPS_EXISTING.try_get().unwrap_or(false) => {
                Some((IF_NONE_MATCH, "*"))
            }
            // Otherwise GCS unpacks an object that has `Content-Encoding: gzip`, and ignores ranges.
            Provider::Gcs if reads_object => Some((ACCEPT_ENCODING, "gzip")),
            _ => None,
        };
        let added = added.map(|(name, value)| (name, HeaderValue::from_static(value)));
        request.headers_mut().extend(added);
        // S3 answers 409 to a conditional write that overlaps another, and 412 if the key exists.
        let may_overlap = self.0 == Provider::S3 && request.headers().contains_key(IF_NONE_MATCH);
        let response = self.1.execute(request).await?;
        let status = response.status();
        if transient::is_transient(status) || (may_overlap && status == StatusCode::CONFLICT) {
            let busy = TransientAnswer {
                status,
                retry_after: transient::pause_asked(status, response.headers()),
            };
            return Err(HttpError::new(HttpErrorKind::Request, busy));
        }
        Ok(response)
    }
}
