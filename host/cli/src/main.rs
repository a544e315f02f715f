fn main() -> std::process::ExitCode {
    agentprism::main()
}
