//! The `skilldesk` binary.

fn main() -> std::process::ExitCode {
    skilldesk::cli::main()
}
