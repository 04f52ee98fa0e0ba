/* Things that any program may do when a shell starts it. Its argument names one. */
#include <dlfcn.h>
#include <fcntl.h>
#include <iconv.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static void *leave(void *word) { pthread_exit(word); }

static int end_a_thread(void) {
    pthread_t thread;
    void *word;
    return pthread_create(&thread, NULL, leave, "joined") || pthread_join(thread, &word) || puts(word) < 0;
}

static int convert(void) {
    char japanese[] = "\xc6\xfc\xcb\xdc", text[16] = "", *from = japanese, *to = text;
    size_t left = strlen(japanese), room = sizeof text - 1;
    iconv_t converter = iconv_open("UTF-8", "EUC-JP");
    return converter == (iconv_t)-1 || iconv(converter, &from, &left, &to, &room) || puts(text) < 0;
}

static int look_up_user(void) {
    const struct passwd *user = getpwuid(0);
    return !user || puts(user->pw_name) < 0;
}

static int open_a_terminal(void) {
    int master = posix_openpt(O_RDWR);
    if (master < 0 || unlockpt(master)) return 1;
    int slave = open(ptsname(master), O_RDWR);
    return slave < 0 || puts(tcgetsid(slave) == getsid(0) ? "taken" : "not taken") < 0;
}

static int load(const char *library) {
    if (dlopen(library, RTLD_NOW)) return 0;
    fprintf(stderr, "%s\n", dlerror());
    abort();
}

int main(int count, char **words) {
    const char *deed = count > 1 ? words[1] : "";
    if (!strcmp(deed, "thread")) return end_a_thread();
    if (!strcmp(deed, "iconv")) return convert();
    if (!strcmp(deed, "user")) return look_up_user();
    if (!strcmp(deed, "setsid")) return setsid() < 0 || puts("leads") < 0;
    if (!strcmp(deed, "pty")) return open_a_terminal();
    if (!strcmp(deed, "load")) return load(words[2]);
    /* It fails without a word. */
    if (!strcmp(deed, "need")) return open(words[2], O_RDONLY) < 0;
    return 2;
}
