//! The records of the log's own keeping, and checkpoints. Like all bodies, these list their fields in sorted order.

use serde::{Deserialize, Serialize};

use super::Body;
use crate::PublicKey;

/// With `previous`, the old key hands over to `public`. Without, `public` proves itself by signing this.
#[derive(Debug, Serialize, Deserialize)]
pub struct Key {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
    pub public: String,
}

/// Payloads were erased: by age, by record or by user. With no `operator`, retention did it.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Erasure {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The first and last record of each run. This record erased every payload from the one to the other.
    pub ranges: Vec<[i64; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    /// A keyed pseudonym.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

/// The records up to `seq`, whose hash was `hash`, are gone, except those in `kept`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prune {
    #[serde(default)]
    pub before: String,
    pub hash: String,
    pub kept: Vec<Place>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    pub seq: i64,
}

/// One record of a chain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub hash: String,
    pub seq: i64,
}

/// No part of the chain: it says where the chain ended at some time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Only in one that closes an export, so that no other can close a part of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<Export>,
    pub hash: String,
    pub key: String,
    pub node: String,
    pub seq: i64,
    pub time: String,
    pub v: u32,
    /// The time of record `seq`, which tells whether a pruning could have covered it.
    pub written: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Export {
    /// Every line of an export of one record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<Place>,
    pub payloads: bool,
    /// The one record that the export is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<i64>,
}

impl Key {
    pub(crate) fn proof(key: &PublicKey) -> Self {
        Self { local: false, operator: None, previous: None, public: key.to_string() }
    }
}

impl Place {
    pub(crate) fn of(seq: i64, record: &str) -> Self {
        Self { hash: const_hex::encode(crate::sha256(record.as_bytes())), seq }
    }
}

impl Body for Key {
    const KIND: &'static str = "key";
}

impl Body for Erasure {
    const KIND: &'static str = "erasure";
}

impl Body for Prune {
    const KIND: &'static str = "prune";
}
