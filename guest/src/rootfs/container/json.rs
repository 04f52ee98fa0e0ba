//! What we need of a container image's JSON. Go writes an empty list as `null`, hence the options.

use std::collections::HashMap;

use serde::Deserialize;

use super::Digest;
use crate::rootfs::Config;

/// The media types of a runnable image's configuration.
const CONFIG_TYPES: [&str; 2] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
];
/// How the media type of a file system's layer begins.
const LAYER_TYPES: [&str; 2] = [
    "application/vnd.oci.image.layer.",
    "application/vnd.docker.image.rootfs.",
];

/// One of the images in Docker's manifest.json.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Saved {
    pub config: String,
    pub layers: Option<Vec<String>>,
    pub repo_tags: Option<Vec<String>>,
}

/// An OCI index, which has manifests, or a manifest, which has a configuration and layers.
#[derive(Deserialize)]
pub struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub platform: Option<Platform>,
    pub annotations: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
pub struct Platform {
    #[serde(default)]
    pub os: String,
    #[serde(default)]
    pub architecture: String,
    #[serde(default)]
    pub variant: String,
}

#[derive(Deserialize)]
pub struct ImageConfig {
    #[serde(flatten)]
    pub platform: Platform,
    pub config: Option<Execution>,
    pub rootfs: Layers,
}

#[derive(Deserialize)]
pub struct Layers {
    pub diff_ids: Option<Vec<Digest>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Execution {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
}

impl Manifest {
    /// The digests of its configuration and layers, unless it is an index or an artifact. Cosign's
    /// signatures have an image's configuration, and only their layers give them away.
    pub fn image(&self) -> Option<(&Digest, Vec<&Digest>)> {
        let config = self.config.as_ref()?;
        let layers = self.layers.as_deref().unwrap_or_default();
        let is_image = CONFIG_TYPES.contains(&&*config.media_type)
            && (layers.is_empty() || layers.iter().any(Descriptor::is_layer));
        let layers = layers.iter().map(|layer| &layer.digest);
        is_image.then(|| (&config.digest, layers.collect()))
    }
}

impl Descriptor {
    fn is_layer(&self) -> bool {
        self.media_type.is_empty()
            || LAYER_TYPES
                .iter()
                .any(|prefix| self.media_type.starts_with(prefix))
    }

    pub fn tag(&self) -> Option<String> {
        let keys = [
            "io.containerd.image.name",
            "org.opencontainers.image.ref.name",
        ];
        keys.iter()
            .find_map(|&key| self.annotations.as_ref()?.get(key).cloned())
    }
}

impl Platform {
    /// The guest's CPU is x86-64-v2, and runs 32-bit programs too. The lower the rank, the better.
    /// What names no platform is more likely a signature than an image, so it comes last.
    pub fn rank(&self) -> Option<u8> {
        match (&*self.os, &*self.architecture, &*self.variant) {
            ("", "", _) => Some(3),
            ("linux" | "", "amd64" | "", "" | "v1") => Some(0),
            ("linux", "amd64", "v2") => Some(1),
            ("linux", "386", _) => Some(2),
            _ => None,
        }
    }

    pub fn name(&self) -> String {
        format!(
            "{:.20}/{:.20}/{:.20}",
            self.os, self.architecture, self.variant
        )
        .trim_end_matches('/')
        .into()
    }
}

impl From<Execution> for Config {
    fn from(image: Execution) -> Self {
        let variable = |text: &String| {
            text.split_once('=')
                .map(|(name, value)| (name.into(), value.into()))
        };
        Self {
            is_container: true,
            // `ENTRYPOINT [""]` clears the entry point of a base image.
            entrypoint: image
                .entrypoint
                .filter(|words| *words != [""])
                .unwrap_or_default(),
            cmd: image.cmd.unwrap_or_default(),
            env: image.env.iter().flatten().filter_map(variable).collect(),
            user: image.user.filter(|user| !user.is_empty()),
            workdir: image.working_dir.filter(|folder| !folder.is_empty()),
        }
    }
}
