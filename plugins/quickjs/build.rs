fn main() {
    // Reserve twice the stack that QuickJS may use, so that it throws before the stack overflows.
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm") {
        println!("cargo::rustc-link-arg-cdylib=-zstack-size={}", 2 << 20);
    }
    println!("cargo::rerun-if-changed=build.rs");
}
