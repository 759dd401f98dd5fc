//! Which upstream each tool name leads to.

use std::{collections::BTreeMap, sync::Arc};

use super::{Catalog, Tool, Upstream, find};
use crate::domain::{Inventory, Lint, Policy, ToolTraits, quoted};

const MAX_NAME_CHARS: usize = 64;
/// The gateway's own tools start with this.
pub const OWN_PREFIX: &str = "countersign_";

#[derive(Clone)]
pub struct Route {
    /// The name that agents use.
    pub name: String,
    pub upstream: Arc<dyn Upstream>,
    pub tool: Arc<Tool>,
}

impl Route {
    /// Whether it can be kept to one customer's records.
    pub fn can_be_scoped(&self) -> bool {
        self.upstream.settings().profile.can_scope(&self.tool.name)
    }

    pub fn variants(&self) -> Vec<ToolTraits> {
        self.upstream.settings().profile.variants(&self.tool.name)
    }
}

/// A fault in the configuration that shows only once the upstreams have listed their tools.
#[derive(Debug, thiserror::Error)]
pub enum ConfigMismatch {
    #[error("{} {} in gateway.toml can never match: {}", .0.table.trim_end_matches('s'), .0.index + 1, .0.problem.one_line())]
    Rule(Lint),
    #[error("{0}")]
    Name(String),
}

pub struct Directory {
    catalogs: Vec<Option<Arc<Catalog>>>,
    policy: Arc<Policy>,
    pub routes: Vec<Route>,
    by_name: BTreeMap<String, usize>,
    pub mismatch: Option<ConfigMismatch>,
    /// Why each tool that has no route has none.
    pub left_out: Vec<String>,
}

impl Directory {
    pub fn build(upstreams: &[Arc<dyn Upstream>], policy: Arc<Policy>) -> Self {
        Self::of(upstreams, upstreams.iter().map(|upstream| upstream.catalog()).collect(), policy)
    }

    /// `catalogs` has one place for each upstream.
    pub fn of(
        upstreams: &[Arc<dyn Upstream>],
        catalogs: Vec<Option<Arc<Catalog>>>,
        policy: Arc<Policy>,
    ) -> Self {
        let mismatch = lint(upstreams, &catalogs, &policy).err().map(ConfigMismatch::Rule);
        let mut directory = Self {
            catalogs: catalogs.clone(),
            policy,
            routes: Vec::new(),
            by_name: BTreeMap::new(),
            mismatch,
            left_out: Vec::new(),
        };
        for (upstream, catalog) in upstreams.iter().zip(catalogs) {
            let tools = catalog.iter().flat_map(|catalog| &catalog.tools);
            for tool in tools.filter(|tool| upstream.settings().profile.offered.admits(&tool.name))
            {
                let name = portable(&format!("{}{}", upstream.settings().prefix, tool.name));
                directory.add(Route { name, upstream: upstream.clone(), tool: tool.clone() });
            }
        }
        directory.add_search(upstreams);
        directory
    }

    /// One search serves all upstreams. The rules meet it as a read of the first that has one.
    fn add_search(&mut self, upstreams: &[Arc<dyn Upstream>]) {
        let mut listed =
            upstreams.iter().zip(&self.catalogs).filter(|(_, catalog)| catalog.is_some());
        let first =
            listed.find_map(|(upstream, _)| Some((upstream, find::tool_of(upstream.as_ref())?)));
        if let Some((upstream, tool)) = first {
            let name = tool.name.clone();
            self.by_name.insert(name.clone(), self.routes.len());
            self.routes.push(Route { name, upstream: upstream.clone(), tool: tool.clone() });
        }
    }

    pub fn is_current(&self, upstreams: &[Arc<dyn Upstream>], policy: &Arc<Policy>) -> bool {
        let address = |catalog: &Option<Arc<Catalog>>| catalog.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.policy, policy)
            && upstreams
                .iter()
                .zip(&self.catalogs)
                .all(|(it, seen)| address(&it.catalog()) == address(seen))
    }

    pub fn route(&self, name: &str) -> Option<&Route> {
        self.by_name.get(name).map(|index| &self.routes[*index])
    }

    fn add(&mut self, route: Route) {
        let settings = route.upstream.settings();
        let (name, upstream) = (quoted(&route.name), &settings.name);
        let other = self.route(&route.name).map(|it| &it.upstream.settings().name);
        let fault = match other {
            Some(other) if other != upstream => format!(
                "upstreams {other} and {upstream} both have a tool named {name}; give one of them a prefix"
            ),
            _ if settings.prefix.starts_with(OWN_PREFIX) => format!(
                "upstream {upstream}'s tool {name} would pass for the gateway's own; give it another prefix"
            ),
            None if !route.name.starts_with(OWN_PREFIX) => {
                self.by_name.insert(route.name.clone(), self.routes.len());
                return self.routes.push(route);
            }
            _ => {
                let tool = quoted(&route.tool.name);
                return self.left_out.push(format!("Upstream {upstream}'s tool {tool} is not offered, because the name {name} is taken or reserved."));
            }
        };
        self.mismatch.get_or_insert(ConfigMismatch::Name(fault));
    }
}

fn lint(
    upstreams: &[Arc<dyn Upstream>],
    catalogs: &[Option<Arc<Catalog>>],
    policy: &Policy,
) -> Result<(), Lint> {
    let inventories = upstreams.iter().zip(catalogs).map(|(upstream, catalog)| {
        let settings = upstream.settings();
        let tools = catalog.as_ref().map(|catalog| {
            let traits = |tool: &Arc<Tool>| {
                let with_schema =
                    |traits| ToolTraits { schema: Some(tool.schema.clone()), ..traits };
                settings
                    .profile
                    .variants(&tool.name)
                    .into_iter()
                    .map(with_schema)
                    .collect::<Vec<_>>()
            };
            let unlisted = settings
                .profile
                .named_tools()
                .into_iter()
                .flatten()
                .filter(|it| catalog.tool(&it.name).is_none());
            catalog
                .tools
                .iter()
                .chain(find::tool_of(upstream.as_ref()))
                .flat_map(traits)
                .chain(unlisted)
                .collect()
        });
        Inventory { upstream: &settings.name, tools }
    });
    policy.lint(&inventories.collect::<Vec<_>>())
}

/// Several clients reject a name with any other character, or a longer one.
fn portable(name: &str) -> String {
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    if plain.len() <= MAX_NAME_CHARS {
        return plain;
    }
    format!("{}_{}", &plain[..MAX_NAME_CHARS - 9], &blake3::hash(name.as_bytes()).to_hex()[..8])
}
