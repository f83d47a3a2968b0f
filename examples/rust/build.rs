//! Links the shared library, from where it is now. pkg-config must find tensorduct: see docs/c.md.

fn main() -> Result<(), pkg_config::Error> {
    for folder in pkg_config::probe_library("tensorduct")?.link_paths {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
    }
    Ok(())
}
