//! Tells source files from other text, so that the addresses in their comments and documentation can stay.

use crate::bytes::part;

const OPENINGS: &[&str] =
    &["\"\"\"", "'''", "r\"\"\"", "#!", "# ", "#\n", "#include", "//", "/*", "import ", "from ", "use ", "package "];
const DECLARATIONS: &[&str] =
    &["import ", "def ", "class ", "fn ", "pub ", "use ", "func ", "function ", "const ", "static ", "#include"];
/// Room for a licence and a module's documentation.
const HEAD: usize = 16 * 1024;

/// Whether `text` opens as code does and goes on to declare something. Markdown that quotes code does not count.
pub fn is_source(text: &str) -> bool {
    if text.len() < 64 || !OPENINGS.iter().any(|opening| text.starts_with(opening)) {
        return false;
    }
    let declares = |line: &str| {
        let code = line.contains(['(', '{', ';', '<', '=']) || line.split(' ').count() == 2;
        code && DECLARATIONS.iter().any(|word| line.starts_with(word))
    };
    part(text, 0..text.floor_char_boundary(HEAD)).lines().take_while(|line| !line.starts_with("```")).any(declares)
}
