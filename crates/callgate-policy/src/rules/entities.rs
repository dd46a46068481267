//! The bundle's agents and tools as Cedar entities.

use std::collections::{HashMap, HashSet};

use cedar_policy::{Entities, Entity, EntityId, EntityTypeName, EntityUid, RestrictedExpression};
use std::sync::LazyLock;

use crate::{Agent, Bundle, Tool};

pub(super) const TYPES: [&str; 6] = ["Action", "Agent", "Category", "Group", "Tool", "Upstream"];

pub(super) fn uid(kind: &str, id: &str) -> Result<EntityUid, String> {
    // Parsing a type name runs Cedar's whole parser, so each is parsed once.
    static NAMES: LazyLock<Vec<EntityTypeName>> =
        LazyLock::new(|| TYPES.iter().filter_map(|name| name.parse().ok()).collect());
    let name = NAMES.iter().find(|name| name.basename() == kind).ok_or("unknown entity type")?;
    Ok(EntityUid::from_type_name_and_id(name.clone(), EntityId::new(id)))
}

pub(super) fn principal(agent: &Agent) -> Result<EntityUid, String> {
    uid("Agent", &agent.name)
}

pub(super) fn all(bundle: &Bundle, is_needed: impl Fn(&Tool) -> bool) -> Result<Entities, String> {
    let mut entities = Vec::new();
    let mut add = |uid: EntityUid, attributes: &[(&str, &str)], parents: HashSet<EntityUid>| {
        let text =
            |(key, value): &(&str, &str)| ((*key).to_owned(), RestrictedExpression::new_string((*value).to_owned()));
        let entity = Entity::new(uid, attributes.iter().map(text).collect::<HashMap<_, _>>(), parents);
        entity.map(|entity| entities.push(entity)).map_err(|error| error.to_string())
    };
    for agent in bundle.agents() {
        let groups = agent.groups.iter().map(|group| uid("Group", group)).collect::<Result<_, _>>()?;
        add(principal(agent)?, &[("name", &agent.name)], groups)?;
    }
    for tool in bundle.tools().iter().filter(|tool| is_needed(tool)) {
        add(uid("Action", &tool.id)?, &[], [uid("Action", tool.effect.as_str())?].into())?;
        let category = tool.category.iter().map(|category| uid("Category", category));
        let parents = category.chain([uid("Upstream", &tool.upstream)]).collect::<Result<_, _>>()?;
        let attributes = [
            ("name", tool.own_name.as_str()),
            ("upstream", &tool.upstream),
            ("effect", tool.effect.as_str()),
            ("category", tool.category.as_deref().unwrap_or_default()),
        ];
        add(uid("Tool", &tool.id)?, &attributes, parents)?;
    }
    Entities::from_entities(entities, None).map_err(|error| error.to_string())
}
