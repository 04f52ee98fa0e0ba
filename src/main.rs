fn main() -> std::process::ExitCode {
    reprise::main_with(&[])
}
