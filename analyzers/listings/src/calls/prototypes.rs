//! What the C library's usual functions take and return.

use std::sync::LazyLock;

use reprise_pass::syscalls::Value;
use reprise_pass::{Guest, VirtAddr};
use rustc_hash::FxHashMap;

/// Of a string or a buffer, so many bytes are shown.
const SHOWN: usize = 64;
/// The values of so much of a format are shown, and so many arguments. `...` stands for the rest.
const FORMAT_SHOWN: usize = 1024;
const ARGUMENTS_SHOWN: usize = 16;
/// For a function that is not in the table.
const UNKNOWN: (&str, char) = ("xxxx", 'x');

/// A line has the arguments, the result, and the functions. The letters are `i` int, `u` unsigned,
/// `l` long, `z` size, `x` a word in hexadecimal, `p` pointer, `c` character, `s` string, `b` a
/// buffer whose length is the last argument, `f` a format with its values, and `v` void.
const TABLE: &str = "
    :i getchar getpid getppid getuid geteuid getgid getegid fork vfork rand
    :p __errno_location __ctype_b_loc __ctype_tolower_loc __ctype_toupper_loc
    :v abort __stack_chk_fail tzset
    :z __ctype_get_mb_cur_max
    i:i close dup isatty setuid setgid fsync raise tolower toupper
    i:v exit _exit
    i:s strerror nl_langinfo
    c:i putchar
    u:u sleep alarm usleep umask
    u:v srand
    ii:i dup2 kill listen shutdown
    iii:i socket
    ip:p signal
    ip:i fstat fstat64 clock_gettime
    is:s setlocale
    ipi:i waitpid
    ipu:i bind connect
    ipp:i accept sigaction
    ipz:l read
    ibz:l write
    ipzi:l recv send
    ili:l lseek lseek64
    iix:i fcntl fcntl64
    ixp:i ioctl
    is:p fdopen
    ips:i getopt
    ipspp:i getopt_long
    isi:i openat
    if:i dprintf
    s:i puts atoi chdir unlink rmdir remove system unsetenv
    s:l atol
    s:z strlen
    s:s getenv strdup textdomain gettext basename dirname
    s:p opendir
    s:v perror
    ss:i strcmp strcasecmp strcoll rename link symlink
    ss:s strstr strpbrk strtok bindtextdomain
    ss:p fopen fopen64 popen
    ss:z strspn strcspn
    si:i open open64 access mkdir chmod creat
    si:p dlopen
    sc:s strchr strrchr
    sp:i stat stat64 lstat lstat64 fputs fputs_unlocked execv execvp
    sz:z strnlen
    sz:s strndup
    spp:i execve
    spi:l strtol strtoll
    spi:z strtoul strtoull
    ssz:i strncmp strncasecmp
    ssi:s dcgettext
    ssi:i setenv
    f:i printf
    if:i __printf_chk
    pf:i fprintf sprintf asprintf
    pif:i __fprintf_chk
    pzf:i snprintf
    pizf:i __sprintf_chk
    pzizf:i __snprintf_chk
    p:i fclose fflush fflush_unlocked fileno feof ferror fgetc getc pipe closedir pclose wait
    p:i pthread_mutex_lock pthread_mutex_unlock __freading
    p:l time ftell
    p:z __fpending
    p:p readdir readdir64
    p:v free __cxa_finalize
    pi:i __overflow
    pp:i pthread_join nanosleep gettimeofday
    pz:p realloc
    pz:i munmap
    ps:s strcpy strcat
    ps:p stpcpy dlsym
    psz:p strncpy strncat
    pip:s fgets
    ppp:i __cxa_atexit
    pppp:i pthread_create
    pcz:p memset memchr
    pbz:p memcpy memmove mempcpy
    bbz:i memcmp bcmp
    pzz:p reallocarray
    pzi:i mprotect
    pzzp:z fread fwrite fread_unlocked fwrite_unlocked
    pzzp:v qsort
    pziiil:p mmap mmap64
    cp:i fputc putc fputc_unlocked putc_unlocked ungetc
    z:p malloc
    zz:p calloc
";

static PROTOTYPES: LazyLock<FxHashMap<&str, (&str, char)>> = LazyLock::new(|| {
    let lines = TABLE.lines().filter_map(|line| line.trim().split_once(':'));
    let each = |(arguments, rest): (&'static str, &'static str)| {
        rest[1..]
            .split_whitespace()
            .map(move |name| (name, (arguments, rest.as_bytes()[0].into())))
    };
    lines.flat_map(each).collect()
});

fn prototype(name: &str) -> (&'static str, char) {
    PROTOTYPES.get(name).copied().unwrap_or(UNKNOWN)
}

fn string(guest: &Guest, address: u64, limit: usize, is_data: bool) -> Value {
    let mut bytes = vec![0; limit + 1];
    let length = guest.read_user(VirtAddr(address), &mut bytes);
    let end = bytes[..length]
        .iter()
        .position(|&byte| byte == 0 && !is_data)
        .unwrap_or(length);
    bytes.truncate(end.min(limit));
    if length == 0 {
        Value::pointer(address)
    } else {
        Value::Bytes {
            bytes,
            cut: end > limit,
        }
    }
}

fn show(guest: &Guest, kind: char, word: u64) -> Value {
    let is_wide = guest.cpu.bitness() == 64;
    match kind {
        'l' if is_wide => Value::Number((word as i64).into()),
        'i' | 'l' => Value::Number((word as i32).into()),
        'u' => Value::Number((word as u32).into()),
        'z' => Value::Number(word.into()),
        'c' => Value::word(format_args!("'{}'", (word as u8).escape_ascii())),
        's' | 'f' => string(guest, word, SHOWN, false),
        'p' => Value::pointer(word),
        _ => Value::word(format_args!("{word:#x}")),
    }
}

/// The letters for the values of a format, up to the first that is a floating-point number.
pub fn conversions(format: &[u8]) -> String {
    let mut kinds = String::new();
    let mut letters = format.iter();
    while letters.any(|&letter| letter == b'%') {
        let mut is_long = false;
        for &letter in letters.by_ref() {
            let kind = match letter {
                b'l' | b'z' | b'j' | b't' => {
                    is_long = true;
                    continue;
                }
                b'*' => {
                    kinds.push('i');
                    continue;
                }
                b'0'..=b'9' | b'.' | b'-' | b'+' | b' ' | b'#' | b'\'' | b'h' => continue,
                b'%' | b'm' => break,
                b'd' | b'i' => {
                    if is_long {
                        'l'
                    } else {
                        'i'
                    }
                }
                b'u' | b'o' | b'x' | b'X' => {
                    if is_long {
                        'z'
                    } else {
                        'u'
                    }
                }
                b's' | b'c' | b'p' => letter.into(),
                _ => return kinds,
            };
            kinds.push(kind);
            break;
        }
    }
    kinds
}

/// `word` gives each argument by its place.
pub fn arguments(name: &str, guest: &Guest, word: impl Fn(usize) -> u64) -> Vec<Value> {
    let mut kinds = prototype(name).0.to_owned();
    let last = kinds.len().saturating_sub(1);
    let mut is_cut = false;
    if kinds.ends_with('f')
        && let Value::Bytes { bytes, cut } = string(guest, word(last), FORMAT_SHOWN, false)
    {
        kinds += &conversions(&bytes);
        is_cut = cut || kinds.len() > ARGUMENTS_SHOWN;
    }
    let each = kinds
        .chars()
        .take(ARGUMENTS_SHOWN)
        .enumerate()
        .map(|(index, kind)| match kind {
            'b' => match string(
                guest,
                word(index),
                word(last).min(SHOWN as u64) as usize,
                true,
            ) {
                Value::Bytes { bytes, .. } => Value::Bytes {
                    cut: word(last) > bytes.len() as u64,
                    bytes,
                },
                pointer => pointer,
            },
            _ => show(guest, kind, word(index)),
        });
    each.chain(is_cut.then(|| Value::word("..."))).collect()
}

pub fn result(name: &str, guest: &Guest, word: u64) -> Option<Value> {
    Some(prototype(name).1)
        .filter(|&kind| kind != 'v')
        .map(|kind| show(guest, kind, word))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_format_names_its_values() {
        assert_eq!(
            super::conversions(b"100%% %-5s %*.*lld %zu%c %m %#x %f %d"),
            "siilzcu"
        );
        assert_eq!(super::conversions(b"%"), "");
    }
}
