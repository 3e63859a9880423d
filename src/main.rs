fn main() -> std::process::ExitCode {
    tooltap::cli::main()
}
