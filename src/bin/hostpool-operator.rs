//! The Kubernetes operator.

fn main() -> std::process::ExitCode {
    hostpool::operator::main()
}
