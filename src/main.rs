//! The `skilldesk` binary.

/// glibc's allocator fragments as desks come and go: it held 420 MiB after 200,000 visits, with 70 MiB in use.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    skilldesk::cli::main()
}
