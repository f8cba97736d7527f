//! AWS profiles: the settings and credentials in `~/.aws`, single sign-on included.
//!
//! botocore knows every way in which a profile can sign in. It runs in a process of its own, so any
//! thread may wait for it, whatever locks that thread or others hold.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use std::{env, fmt};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::core::job::PerProcess;
use crate::{Error, Result};

const PROGRAM: &str = include_str!("../../python/sortsplit/_aws_profile.py");
const DEFAULT_NAME: &str = "default";
/// Credentials are renewed this long before they expire, or halfway if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// How long credentials are kept that name no expiry.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(900);
/// After a renewal has failed, credentials that still hold are used this long before the next.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
const MAX_REMEMBERED_SECRETS: usize = 256;
/// What a user is told whom nothing signs in.
pub(super) const NO_CREDENTIALS: &str = "no credentials were found, so set them in storage_options \
    or the environment; an AWS profile needs `pip install 'sortsplit[aws]'`";

static PYTHON: OnceLock<(PathBuf, OsString)> = OnceLock::new();
static SETTINGS: PerProcess<Mutex<HashMap<Profile, (FileTimes, ProfileSettings)>>> =
    PerProcess::new();
static SECRETS: PerProcess<Mutex<VecDeque<String>>> = PerProcess::new();

/// Names the interpreter that profiles are read with, and the path on which it finds botocore.
pub fn read_profiles_with(python: PathBuf, module_path: OsString) {
    let _ = PYTHON.set((python, module_path));
}

/// The latest secrets that profiles have given this process, to be kept out of messages.
pub(super) fn secrets() -> Vec<String> {
    let secrets = SECRETS.get(|| Ok(Mutex::default()));
    secrets.map_or(Vec::new(), |all| all.lock().iter().cloned().collect())
}

/// When the configuration file and the credentials file were last written.
type FileTimes = [Option<SystemTime>; 2];

/// A profile, and the environment in which it was named.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Profile {
    name: String,
    files: [PathBuf; 2],
    variables: BTreeMap<OsString, OsString>,
}

/// What a profile says, other than its credentials.
#[derive(Clone, Default, Deserialize)]
pub(super) struct ProfileSettings {
    /// By object_store's names.
    pub settings: BTreeMap<String, String>,
    pub signs_in: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Reply<T> {
    Failed { error: String, is_transient: bool },
    Given(T),
}

impl Profile {
    /// The profile of this name, else the one that the environment names, else the default one.
    pub fn new(name: Option<&str>) -> Self {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let home = env::home_dir().unwrap_or_default();
        let file = |name, usual: &str| {
            let path = PathBuf::from(variable(name).unwrap_or(format!("~/.aws/{usual}")));
            (path.strip_prefix("~").map(|rest| home.join(rest))).unwrap_or(path)
        };
        let named = || variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"));
        Self {
            name: (name.map(str::to_owned).or_else(named)).unwrap_or(DEFAULT_NAME.into()),
            files: [
                file("AWS_CONFIG_FILE", "config"),
                file("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            ],
            variables: (env::vars_os().filter(|(name, value)| is_aws(name) && !value.is_empty()))
                .collect(),
        }
    }

    /// Its name, unless it is the default profile.
    pub fn own_name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| *name != DEFAULT_NAME)
    }

    fn file_times(&self) -> FileTimes {
        (self.files.each_ref()).map(|file| file.metadata().and_then(|file| file.modified()).ok())
    }

    /// Reads its settings, or remembers them while its files stay the same. No server is asked.
    pub fn settings(&self) -> Result<ProfileSettings> {
        let times = self.file_times();
        if self.own_name().is_none() && times == [None, None] {
            return Ok(ProfileSettings::default());
        }
        let known = SETTINGS.get(|| Ok(Mutex::default()))?;
        let mut known = known.lock();
        if let Some((_, settings)) = known.get(self).filter(|(then, _)| *then == times) {
            return Ok(settings.clone());
        }
        let settings = match self.ask("settings") {
            Ok(None) if self.own_name().is_none() => ProfileSettings::default(),
            Ok(settings) => settings.ok_or_else(|| Error::Argument(self.lacks_botocore()))?,
            Err(error) => return Err(Error::Argument(error.to_string())),
        };
        known.insert(self.clone(), (times, settings.clone()));
        Ok(settings)
    }

    fn failure(&self, cause: impl fmt::Display) -> String {
        format!("cannot use the AWS profile {:?}: {cause}", self.name)
    }

    fn lacks_botocore(&self) -> String {
        self.failure("profiles need botocore; run `pip install 'sortsplit[aws]'`")
    }

    /// botocore's answer, if it is installed.
    fn ask<T: DeserializeOwned>(&self, question: &str) -> Result<Option<T>> {
        let Some((python, module_path)) = PYTHON.get() else {
            return Ok(None);
        };
        let output = Command::new(python)
            .args(["-P", "-c", PROGRAM, question, &self.name])
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| !is_aws(name)))
            .envs(&self.variables)
            .env("PYTHONPATH", module_path)
            .stdin(Stdio::null())
            .output()
            .map_err(|error| Error::io(self.failure(python.display()), error))?;
        // Neither what it printed nor the parser's error is quoted, as both may hold a secret.
        match serde_json::from_slice(&output.stdout) {
            Ok(None) => Ok(None),
            Ok(Some(Reply::Given(answer))) => Ok(Some(answer)),
            Ok(Some(Reply::Failed {
                error,
                is_transient,
            })) => Err(failed_sign_in(self.failure(error), is_transient)),
            Err(_) => Err(Error::Storage(self.failure(format!(
                "{} gave no answer about it ({})",
                python.display(),
                output.status
            )))),
        }
    }

    fn sign_in(&self) -> Result<SignedIn> {
        #[derive(Deserialize)]
        struct Keys {
            key_id: String,
            secret_key: String,
            token: Option<String>,
            secs_left: Option<f64>,
        }
        let file_times = self.file_times();
        let keys: Option<Keys> = self.ask("credentials")?;
        let keys = keys.ok_or_else(|| Error::Storage(self.lacks_botocore()))?;
        let secrets = SECRETS.get(|| Ok(Mutex::default()))?;
        let mut secrets = secrets.lock();
        for secret in [&keys.key_id, &keys.secret_key]
            .into_iter()
            .chain(&keys.token)
        {
            secrets.push_front(secret.clone());
        }
        secrets.truncate(MAX_REMEMBERED_SECRETS);
        let lifetime = (keys.secs_left).map_or(DEFAULT_LIFETIME, |secs| {
            Duration::try_from_secs_f64(secs).unwrap_or_default()
        });
        // A monotonic clock would stand still while a laptop sleeps.
        let expiry = SystemTime::now() + lifetime;
        Ok(SignedIn {
            credential: Arc::new(AwsCredential {
                key_id: keys.key_id,
                secret_key: keys.secret_key,
                token: keys.token,
            }),
            renewal: expiry - RENEWAL_MARGIN.min(lifetime / 2),
            expiry,
            file_times,
        })
    }
}

pub(super) fn failed_sign_in(message: String, is_transient: bool) -> Error {
    match is_transient {
        true => Error::Transient {
            message,
            retry_after: None,
        },
        false => Error::Storage(message),
    }
}

fn is_aws(variable: &OsStr) -> bool {
    variable.as_encoded_bytes().starts_with(b"AWS_")
}

struct SignedIn {
    credential: Arc<AwsCredential>,
    renewal: SystemTime,
    expiry: SystemTime,
    file_times: FileTimes,
}

/// Gives a client a profile's credentials, and renews them. Without a profile it says that there
/// are none, for a machine whose metadata service must not be asked.
pub(super) struct Credentials {
    profile: Option<Profile>,
    held: tokio::sync::Mutex<Option<SignedIn>>,
}

impl Credentials {
    pub fn of(profile: Option<Profile>) -> Arc<Self> {
        let held = tokio::sync::Mutex::default();
        Arc::new(Self { profile, held })
    }

    async fn current(&self) -> Result<Arc<AwsCredential>> {
        let Some(profile) = self.profile.clone() else {
            return Err(Error::Storage(NO_CREDENTIALS.into()));
        };
        let mut held = self.held.lock().await;
        let file_times = profile.file_times();
        held.take_if(|held| held.file_times != file_times || held.expiry <= SystemTime::now());
        if let Some(held) = held.as_ref().filter(|h| SystemTime::now() < h.renewal) {
            return Ok(held.credential.clone());
        }
        let renewed = tokio::task::spawn_blocking(move || profile.sign_in()).await;
        let renewed = renewed.map_err(|error| Error::Internal(error.to_string()))?;
        match (renewed, held.as_mut()) {
            (Ok(renewed), _) => Ok(held.insert(renewed).credential.clone()),
            (Err(_), Some(held)) if SystemTime::now() < held.expiry => {
                held.renewal = SystemTime::now() + RENEWAL_PAUSE;
                Ok(held.credential.clone())
            }
            (Err(error), _) => Err(error),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

#[async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        (self.current().await).map_err(|error| object_store::Error::Generic {
            store: "S3",
            source: Box::new(error),
        })
    }
}
