//! The job's way into AWS: its Google identity, exchanged for a role's credentials.

use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use quick_xml::events::Event;
use tokio::sync::Mutex;

use crate::diagnostic::{Error, Result};
use crate::google::{self, Endpoint};
use crate::quote;

/// Credentials last an hour.
const RENEWED_AFTER: Duration = Duration::from_secs(1800);

/// object_store's own exchange reads the token from a file, which nothing on Cloud Run would renew.
#[derive(Debug)]
pub struct WebIdentity {
    role: String,
    sts: Endpoint,
    held: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
}

impl WebIdentity {
    pub fn new(role: String, region: &str) -> Self {
        let sts = Endpoint::new("AWS_ENDPOINT_URL_STS", &format!("https://sts.{region}.amazonaws.com"));
        Self { role, sts, held: Mutex::default() }
    }

    async fn exchange(&self) -> Result<AwsCredential> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::outside("credentials", quote::text(&format!("cannot assume {}: {cause}", self.role)))
        };
        let token = google::identity(&self.role).await?;
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("Action", "AssumeRoleWithWebIdentity"),
                ("Version", "2011-06-15"),
                ("RoleSessionName", "alluvia"),
                ("RoleArn", &self.role),
                ("WebIdentityToken", &token),
            ])
            .finish();
        let request = reqwest::Client::new().post(&self.sts.url).timeout(Duration::from_secs(120));
        let request = request.header("Content-Type", "application/x-www-form-urlencoded").body(form);
        let reply = async { request.send().await?.text().await }.await.map_err(|cause| failed(&cause))?;
        let member =
            |name| element(&reply, name).ok_or_else(|| failed(&element(&reply, "Message").unwrap_or_default()));
        Ok(AwsCredential {
            key_id: member("AccessKeyId")?,
            secret_key: member("SecretAccessKey")?,
            token: Some(member("SessionToken")?),
        })
    }
}

fn element(xml: &str, name: &str) -> Option<String> {
    let mut reader = quick_xml::Reader::from_str(xml);
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) if tag.name().as_ref() == name.as_bytes() => {
                return Some(reader.read_text(tag.name()).ok()?.decode().ok()?.trim().to_owned());
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}

#[async_trait::async_trait]
impl CredentialProvider for WebIdentity {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if let Some((_, own)) = held.as_ref().filter(|(since, _)| since.elapsed() < RENEWED_AFTER) {
            return Ok(own.clone());
        }
        let own = self
            .exchange()
            .await
            .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        Ok(held.insert((Instant::now(), Arc::new(own))).1.clone())
    }
}
