fn main() -> std::process::ExitCode {
    tfleet::cli::main()
}
