//! The `main` of the helper process that loads a native plugin. The C interface is declared in
//! `plugin-api/include/agentprism_tool.h`.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::io;
use std::process::ExitCode;

use agentprism_sandbox::plugins::file_sha256;
use libloading::Library;

use super::{Reply, Request};

/// The first argument of the binary when it loads a native plugin.
pub const NATIVE_MODE: &str = "__native";
const ABI: u32 = 1;

type Abi = unsafe extern "C" fn() -> u32;
type List = unsafe extern "C" fn() -> *const c_char;
type Call = unsafe extern "C" fn(*const c_char, *const c_char, *mut *const c_char) -> i32;

pub fn serve_native() -> ExitCode {
    let serve = || {
        // Redirect stdout to stderr, so that what the library prints is not mistaken for the reply.
        let replies = File::from(rustix::io::fcntl_dupfd_cloexec(io::stdout(), 3)?);
        rustix::stdio::dup2_stdout(io::stderr())?;
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let request: Request = serde_json::from_str(&line)?;
        let reply = answer(&request).unwrap_or_else(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Err(format!("cannot use {}: {cause}", request.library.display()))
        });
        io::Result::Ok(serde_json::to_writer(io::BufWriter::new(replies), &reply)?)
    };
    serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn answer(Request { library, sha256, call }: &Request) -> Result<Reply, Box<dyn Error>> {
    let found = file_sha256(library)?;
    if found != *sha256 {
        return Err(format!(
            "its SHA-256 is {found}, and not the one in ~/.agentprism/config.toml"
        )
        .into());
    }
    // SAFETY: The user has vouched for these exact bytes, and this process exists only to run them.
    // The library stays loaded, since it may have started threads.
    let library = Box::leak(Box::new(unsafe { Library::new(library) }?));
    // SAFETY: The header gives this function the same type in every version.
    let abi = unsafe { library.get::<Abi>("agentprism_tool_abi")?() };
    if abi != ABI {
        return Err(format!("it was built for version {abi} of the native interface, and this agentprism serves {ABI}").into());
    }
    // These strings must live until the output is copied, because the output may point into them.
    let text = |text: &String| CString::new(&**text);
    let call =
        call.as_ref().map(|(name, input)| text(name).and_then(|name| Ok((name, text(input)?))));
    let (call, mut output) = (call.transpose()?, std::ptr::null());
    // SAFETY: The types are the header's for this version, and the strings outlive the call.
    let status = unsafe {
        match &call {
            Some((name, input)) => library.get::<Call>("agentprism_tool_call")?(
                name.as_ptr(),
                input.as_ptr(),
                &raw mut output,
            ),
            None => {
                output = library.get::<List>("agentprism_tool_list")?();
                0
            }
        }
    };
    if output.is_null() {
        return Ok(Err(format!("it returned {status}, with no output")));
    }
    // SAFETY: The header requires text that ends in a zero byte, and that is never freed.
    let output = unsafe { CStr::from_ptr(output) }.to_str()?.to_owned();
    Ok(if status == 0 { Ok(output) } else { Err(output) })
}
