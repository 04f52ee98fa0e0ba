//! The JSON of Volatility's Intermediate Symbol Format 6.2.0, as far as a Linux kernel needs it.

use std::collections::BTreeMap;

use serde::Serialize;

/// A kernel's types and symbols. Serialize it as JSON for Volatility 3 to read.
#[derive(Default, Serialize)]
pub struct VolatilityTable {
    pub(super) base_types: BTreeMap<String, BaseType>,
    pub(super) enums: BTreeMap<String, Enumeration>,
    metadata: Metadata,
    pub(super) symbols: BTreeMap<String, Symbol>,
    pub(super) user_types: BTreeMap<String, Structure>,
}

impl VolatilityTable {
    pub fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    /// How many structures and unions it has.
    pub fn type_count(&self) -> usize {
        self.user_types.len()
    }
}

#[derive(Serialize)]
struct Metadata {
    format: &'static str,
    linux: Linux,
    producer: Producer,
}

/// Its presence says which system the table is for.
#[derive(Serialize)]
struct Linux {}

#[derive(Serialize)]
struct Producer {
    name: &'static str,
    version: &'static str,
}

impl Default for Metadata {
    fn default() -> Self {
        Self {
            format: "6.2.0",
            linux: Linux {},
            producer: Producer {
                name: "reprise",
                version: env!("CARGO_PKG_VERSION"),
            },
        }
    }
}

/// The type of a field or of a variable.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum TypeRef {
    Base {
        name: String,
    },
    Struct {
        name: String,
    },
    Union {
        name: String,
    },
    Enum {
        name: String,
    },
    Pointer {
        subtype: Box<Self>,
    },
    Array {
        count: u64,
        subtype: Box<Self>,
    },
    Function,
    Bitfield {
        bit_length: u32,
        bit_position: u64,
        r#type: Box<Self>,
    },
}

impl TypeRef {
    pub fn base(name: &str) -> Self {
        Self::Base { name: name.into() }
    }

    pub fn pointer(self) -> Self {
        Self::Pointer {
            subtype: self.into(),
        }
    }

    pub fn array(self, count: u64) -> Self {
        Self::Array {
            count,
            subtype: self.into(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct BaseType {
    endian: &'static str,
    kind: &'static str,
    signed: bool,
    size: u32,
}

impl BaseType {
    pub fn new(kind: &'static str, size: u32, signed: bool) -> Self {
        Self {
            endian: "little",
            kind,
            signed,
            size,
        }
    }
}

/// A structure or a union.
#[derive(Serialize)]
pub(super) struct Structure {
    pub fields: BTreeMap<String, Field>,
    pub kind: &'static str,
    pub size: u32,
}

#[derive(Serialize)]
pub(super) struct Field {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub anonymous: bool,
    pub offset: u64,
    pub r#type: TypeRef,
}

#[derive(Serialize)]
pub(super) struct Enumeration {
    pub base: &'static str,
    pub constants: BTreeMap<String, i64>,
    pub size: u32,
}

#[derive(Default, Serialize)]
pub(super) struct Symbol {
    pub address: u64,
    /// Its contents, in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constant_data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<TypeRef>,
}
