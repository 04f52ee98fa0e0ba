//! Building tars and container images. The end-to-end tests use this file too.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

pub struct Tar(Builder<Vec<u8>>);

impl Tar {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    pub fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, contents.as_ref(), |_| ())
    }

    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, path, b"", |header| {
            header.set_mode(mode)
        })
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.pax("linkpath", target)
            .entry(EntryType::Symlink, path, b"", |_| ())
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.pax("linkpath", target)
            .entry(EntryType::Link, path, b"", |_| ())
    }

    /// Says something of the next entry.
    pub fn pax(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.0
            .append_pax_extensions([(key, value.as_ref())])
            .unwrap();
        self
    }

    /// The path goes in as it is, even if it leads outside.
    pub fn entry(
        mut self,
        kind: EntryType,
        path: &str,
        contents: &[u8],
        change: impl Fn(&mut Header),
    ) -> Self {
        let mut header = Header::new_gnu();
        if path.len() > 100 {
            self = self.pax("path", path);
        }
        header
            .as_old_mut()
            .name
            .iter_mut()
            .zip(path.bytes())
            .for_each(|(place, byte)| *place = byte);
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(contents.len() as u64);
        change(&mut header);
        header.set_cksum();
        self.0.append(&header, contents).unwrap();
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

pub struct Container {
    pub architecture: &'static str,
    /// `Entrypoint`, `Env` and so on.
    pub execution: Value,
    pub layers: Vec<Vec<u8>>,
}

impl Container {
    pub fn of(layers: impl IntoIterator<Item = Tar>) -> Self {
        Self {
            architecture: "amd64",
            execution: Value::Null,
            layers: layers.into_iter().map(Tar::bytes).collect(),
        }
    }

    pub fn config(&self) -> String {
        let digests: Vec<_> = self
            .layers
            .iter()
            .map(|layer| format!("sha256:{}", sha256(layer)))
            .collect();
        let rootfs = json!({ "type": "layers", "diff_ids": digests });
        json!({ "os": "linux", "architecture": self.architecture, "config": self.execution, "rootfs": rootfs })
            .to_string()
    }

    /// As Docker saved it before version 25. A layer that comes again is a symbolic link.
    pub fn docker(&self) -> Vec<u8> {
        let mut tar = Tar::new();
        let mut paths = Vec::<String>::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let path = format!("{}/layer.tar", sha256(&index.to_le_bytes()));
            tar = match self.layers[..index].iter().position(|lower| lower == layer) {
                Some(lower) => tar.symlink(&path, &format!("../{}", paths[lower])),
                None => tar.file(&path, layer),
            };
            paths.push(path);
        }
        let config = format!("{}.json", sha256(self.config().as_bytes()));
        let manifest = json!([{ "Config": config, "RepoTags": ["test:latest"], "Layers": paths }]);
        tar.file(&config, self.config())
            .file("manifest.json", manifest.to_string())
            .bytes()
    }
}

/// The blobs of an OCI layout. Whatever adds one returns its descriptor.
#[derive(Default)]
pub struct Layout(pub Vec<Vec<u8>>);

impl Layout {
    pub fn image(&mut self, image: &Container, compress: impl Fn(&[u8]) -> Vec<u8>) -> Value {
        let layers: Vec<_> = image
            .layers
            .iter()
            .map(|layer| self.blob("layer.v1.tar", compress(layer)))
            .collect();
        let config = self.blob("config.v1+json", image.config());
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": layers });
        self.blob("manifest.v1+json", manifest.to_string())
    }

    pub fn blob(&mut self, kind: &str, contents: impl Into<Vec<u8>>) -> Value {
        let contents = contents.into();
        let digest = format!("sha256:{}", sha256(&contents));
        let size = contents.len();
        self.0.push(contents);
        json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size })
    }

    /// As skopeo writes it for `dir:`, with the blob of `top` as its manifest.json.
    pub fn dir(&self, top: &Value) -> Vec<u8> {
        let version = Tar::new().file("version", "Directory Transport Version: 1.1\n");
        let tar = self.0.iter().fold(version, |tar, blob| {
            let hash = sha256(blob);
            let json: Value = serde_json::from_slice(blob).unwrap_or_default();
            if top["digest"] == format!("sha256:{hash}") {
                tar.file("manifest.json", blob)
            } else if json.get("layers").is_some() {
                tar.file(&format!("{hash}.manifest.json"), blob)
            } else {
                tar.file(&hash, blob)
            }
        });
        tar.bytes()
    }

    pub fn archive(&self, manifests: &[Value]) -> Vec<u8> {
        let tar = self.0.iter().fold(Tar::new(), |tar, blob| {
            tar.file(&format!("blobs/sha256/{}", sha256(blob)), blob)
        });
        let index = json!({ "schemaVersion": 2, "manifests": manifests });
        tar.file("index.json", index.to_string())
            .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
            .bytes()
    }
}
