//! An HTTP source.

use std::time::Duration;

use callgate_policy::Site;
use callgate_policy::manifest::{Request, Upstream};
use serde_json::{Map, Value};

use crate::{Fault, Sink};

#[derive(Debug, PartialEq)]
pub(crate) struct Settings;

pub(crate) struct Api;

impl Settings {
    pub fn of(_entry: &Upstream, _site: &Site) -> Self {
        Self
    }
}

impl Api {
    pub fn new(_settings: &Settings) -> Self {
        Self
    }

    /// `values` has the effective arguments and the scope's attribute. One that was left out is absent.
    pub async fn fetch<S: Sink>(
        &self,
        _request: &Request,
        _values: &Map<String, Value>,
        _timeout: Duration,
        _sink: S,
    ) -> Result<S, Fault> {
        Err(Fault::Refused("this kind of source is not supported".to_owned()))
    }

    /// Tries writes against the transport without letting any leave the process. Names those that it would carry.
    pub async fn carried_writes(&self) -> Result<Vec<String>, Fault> {
        Err(Fault::Refused("this kind of source is not supported".to_owned()))
    }
}
