//! The `hostpool` command.

fn main() -> std::process::ExitCode {
    hostpool::cli::main()
}
