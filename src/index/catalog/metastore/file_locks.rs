//! Gives SQLite file locks that other code in the process cannot drop by accident.
//!
//! SQLite takes POSIX locks, and a process loses all of those on a file when it closes any
//! descriptor of that file, as a copy of the index's folder does. Other processes then take the
//! database for unused, and delete its write-ahead log under the connections that are still open.
//!
//! So this module replaces two system calls of the SQLite that is built into this library. Its
//! locks become open file description locks, which belong to the descriptor that took them, and
//! which other programs see as they see POSIX locks. SQLite expects the connections of a process to
//! share their locks, so all locks on a file are taken through one of its descriptors. SQLite closes
//! none of a file's descriptors while it holds a lock on that file.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rusqlite::ffi::sqlite3_vfs_find;

/// The descriptor through which a file is locked.
#[derive(Clone, Copy)]
struct Holder {
    file: (libc::dev_t, libc::ino_t),
    descriptor: c_int,
    process_id: u32,
}

static HOLDERS: Mutex<Vec<Holder>> = Mutex::new(Vec::new());

fn holders() -> MutexGuard<'static, Vec<Holder>> {
    HOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces the calls. It has to come before the first connection is opened.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: SQLite casts each pointer back to the signature of the call that it replaces, and
        // no connection exists yet that could be reading the table of calls.
        unsafe {
            let vfs = sqlite3_vfs_find(c"unix".as_ptr());
            let replace = (vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall))
                .expect("the bundled SQLite has the unix VFS, whose calls can be replaced");
            for (name, call) in [(c"fcntl", fcntl as *const ()), (c"close", close as _)] {
                let call = transmute::<*const (), unsafe extern "C" fn()>(call);
                replace(vfs, name.as_ptr(), Some(call));
            }
        }
    });
}

unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    let mut holders = holders();
    holders.retain(|holder| holder.descriptor != descriptor);
    // SAFETY: SQLite owns the descriptor, and asks for it to be closed.
    unsafe { libc::close(descriptor) }
}

/// SQLite calls this as a variadic function, which Rust cannot define. The third argument arrives
/// in a register all the same, except on Apple's ARM processors. There it is the first on the
/// stack, as the ninth argument of an ordinary function is.
unsafe extern "C" fn fcntl(
    descriptor: c_int,
    command: c_int,
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: [usize; 2],
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: [usize; 2],
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: [usize; 2],
    argument: *mut c_void,
) -> c_int {
    let lock_command = match command {
        libc::F_GETLK => libc::F_OFD_GETLK,
        libc::F_SETLK => libc::F_OFD_SETLK,
        libc::F_SETLKW => libc::F_OFD_SETLKW,
        // SAFETY: This is the call that SQLite made.
        _ => return unsafe { libc::fcntl(descriptor, command, argument) },
    };
    // While this is held, no other thread can close the holder.
    let mut holders = holders();
    let Some(holder) = holder_of(descriptor, &mut holders) else {
        return -1;
    };
    let lock = argument.cast::<libc::flock>();
    // SAFETY: With these commands SQLite passes a `flock` of its own, whose type it has set.
    unsafe {
        if holder.process_id != std::process::id() {
            // A forked child shares an inherited descriptor's locks, and they are its parent's. It
            // may pretend to release them as it closes the connection, and anything else fails as
            // it would on a descriptor that is not open.
            return match (*lock).l_type == libc::F_UNLCK as libc::c_short {
                true => 0,
                false => libc::fcntl(-1, command, lock),
            };
        }
        (*lock).l_pid = 0;
        libc::fcntl(holder.descriptor, lock_command, lock)
    }
}

/// The holder for the file behind `descriptor`, which becomes the holder if there is none.
fn holder_of(descriptor: c_int, holders: &mut Vec<Holder>) -> Option<Holder> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` fills `status` when it returns 0.
    let status = unsafe {
        (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init())?
    };
    let file = (status.st_dev, status.st_ino);
    if !holders.iter().any(|holder| holder.file == file) {
        holders.push(Holder {
            file,
            descriptor,
            process_id: std::process::id(),
        });
    }
    holders.iter().find(|holder| holder.file == file).copied()
}
