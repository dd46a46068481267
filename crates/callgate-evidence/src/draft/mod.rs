//! Drafts changes to a bundle for a person to review. Nothing here writes a file.

mod allow;
mod edit;
mod learn;
mod patch;

use callgate_policy::{Bundle, Problems, Site, Source};

pub use self::allow::{Draft, Exception, exception};
pub(crate) use self::edit::{key, string};
pub use self::learn::{Check, Learner, Learnt, Note};
pub use self::patch::Patch;

/// Where a bundle's files are now.
#[derive(Clone, Copy)]
pub struct Disk<'a> {
    pub site: &'a Site,
    /// Follows the links in an absolute path.
    pub real: &'a dyn Fn(&str) -> String,
}

impl Disk<'_> {
    /// Compiles and validates a draft as it would be loaded here.
    fn load(self, source: &Source) -> Result<Bundle, Problems> {
        let bundle = Bundle::survey(source.clone(), self.site.clone(), self.real)?;
        bundle.check_names()?;
        bundle.validate().map(|_| bundle)
    }

    /// Compiles a bundle as it would be loaded where a call was recorded, since recorded paths are absolute.
    fn at(self, source: &Source, site: &Site) -> Result<Bundle, Problems> {
        if site.dir == self.site.dir {
            Bundle::survey(source.clone(), site.clone(), self.real)
        } else {
            Bundle::restore(source.clone(), site.clone())
        }
    }
}
