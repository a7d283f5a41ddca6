"""A power cut: only what a process has synced survives. `kill -9` alone leaves all that it ever wrote."""

import os
import shutil
import subprocess
import sys

from rigs.needs import missing, program

_SHIM = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Stands in for a sync: copies the file, as it is now, into the folder $CARD. */
int fsync(int fd) {
    char link[64], path[4096] = "", part[4200], copy[8400], block[65536];
    ssize_t size;
    off_t at = 0;
    sprintf(link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "store.sqlite")) return 0;
    sprintf(part, "%s.part", getenv("CARD"));
    sprintf(copy, "%s%s", getenv("CARD"), strrchr(path, '/'));
    int out = open(part, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    for (; (size = pread(fd, block, sizeof block, at)) > 0; at += size)
        if (write(out, block, size) != size) abort();
    close(out);
    return rename(part, copy);
}

int fdatasync(int fd) { return fsync(fd); }

/* SQLite syncs the folder when the end of a rollback journal must last. */
int unlink(const char *path) {
    char copy[8400];
    if (strstr(path, "store.sqlite-journal")) {
        sprintf(copy, "%s%s", getenv("CARD"), strrchr(path, '/'));
        unlinkat(AT_FDCWD, copy, 0);
    }
    return unlinkat(AT_FDCWD, path, 0);
}
"""


class PowerCut:
    """Start the process with `env`. Once it is dead, `cut` puts the state folder back to what was synced."""

    def __init__(self, folder):
        if sys.platform != "linux":
            missing("Linux")
        self._card, shim = folder / "card", folder / "shim.so"
        self._card.mkdir(parents=True)
        command = [program("cc"), "-shared", "-fPIC", "-x", "c", "-", "-o", shim]
        subprocess.run(command, input=_SHIM, text=True, check=True)
        self.env = os.environ | {"LD_PRELOAD": str(shim), "CARD": str(self._card)}

    def cut(self, state):
        shutil.rmtree(state)
        shutil.copytree(self._card, state)
