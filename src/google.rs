//! Google's endpoints and credentials.

use std::sync::OnceLock;

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::HeaderMap;

use crate::diagnostic::{Error, Result};
use crate::runtime;

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub url: String,
}

impl Endpoint {
    /// `variable` overrides `default`.
    pub fn new(variable: &str, default: &str) -> Self {
        Self { url: runtime::variable(variable).as_deref().unwrap_or(default).trim_end_matches('/').to_owned() }
    }

    /// A token would travel in the clear, so none is looked up or sent.
    pub fn is_anonymous(&self) -> bool {
        self.url.starts_with("http://")
    }

    /// The headers that authorise a request to it.
    pub async fn headers(&self) -> Result<HeaderMap> {
        if self.is_anonymous() { Ok(HeaderMap::new()) } else { default_credentials().await }
    }
}

/// The code of a failure to get a token that another try may not meet.
pub const UNAVAILABLE: &str = "credentials-unavailable";

/// From Application Default Credentials.
async fn default_credentials() -> Result<HeaderMap> {
    static CREDENTIALS: OnceLock<std::result::Result<Credentials, String>> = OnceLock::new();
    let failed = |code, cause: &dyn std::fmt::Display| {
        Error::outside(code, format!("there are no credentials for Google Cloud: {cause}"))
            .help("run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS")
    };
    let credentials = CREDENTIALS.get_or_init(|| Builder::default().build().map_err(|cause| cause.to_string()));
    match credentials.as_ref().map_err(|cause| failed("credentials", cause))?.headers(http::Extensions::new()).await {
        Ok(CacheableResource::New { data, .. }) => Ok(data),
        Ok(CacheableResource::NotModified) => unreachable!("no tag of an earlier reply was given"),
        Err(cause) => Err(failed(if cause.is_transient() { UNAVAILABLE } else { "credentials" }, &cause)),
    }
}

/// A token that tells `audience` which service account this Cloud Run job has.
pub async fn identity(audience: &str) -> Result<String> {
    let host = runtime::variable("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".to_owned());
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/identity");
    let fetched = async {
        let client = reqwest::Client::builder().no_proxy().timeout(std::time::Duration::from_secs(30)).build()?;
        let request = client.get(url).query(&[("audience", audience)]).header("Metadata-Flavor", "Google");
        request.send().await?.error_for_status()?.text().await
    };
    fetched.await.map_err(|cause| Error::outside("credentials", format!("Cloud Run gave no identity token: {cause}")))
}
