/* Files by name. */
#include "base/file.h"
#include "base/private_file.h"
#include "base/shared_file.h"
#include "base/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool take_facts(const struct stat *about, path_facts *facts)
{
    *facts = (path_facts){
        .is_plain = S_ISREG(about->st_mode),
        .is_folder = S_ISDIR(about->st_mode),
        .bytes = (uint64_t)about->st_size,
        .disk = about->st_dev,
        .inode = about->st_ino,
        .changed_ns = (int64_t)((uint64_t)about->st_mtim.tv_sec * 1000000000 + (uint64_t)about->st_mtim.tv_nsec),
    };
    return true;
}

bool path_describe(const char *path, path_facts *facts)
{
    struct stat about;
    return stat(path, &about) == 0 && take_facts(&about, facts);
}

bool handle_describe(handle h, path_facts *facts)
{
    struct stat about;
    return fstat((int)h, &about) == 0 && take_facts(&about, facts);
}

bool path_is_mine(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && about.st_uid == geteuid();
}

bool path_make_folder(const char *path)
{
    return mkdir(path, 0777) == 0;
}

bool path_keep_folder_private(const char *path)
{
    return chmod(path, 0700) == 0;
}

bool path_rename(const char *path, const char *new_path)
{
    return rename(path, new_path) == 0;
}

bool path_remove(const char *path)
{
    return unlink(path) == 0;
}

bool path_link(const char *path, const char *target)
{
    return symlink(target, path) == 0;
}

FILE *file_open_stream(const char *path, const char *mode)
{
    return fopen(path, mode);
}

uint64_t private_folder_free_bytes(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : 0;
}

void private_file_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

void shared_file_list(const char *folder, bool (*visit)(const char *name, void *context), void *context)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 && !visit(entry->d_name, context))
            break;
    closedir(listing);
}

void private_folder_list(const char *folder, void (*visit)(const file_entry *file, void *context), void *context)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    struct stat about;
    path_facts facts;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (fstatat(dirfd(listing), entry->d_name, &about, 0) == 0 && take_facts(&about, &facts) && facts.is_plain)
            visit(&(file_entry){entry->d_name, facts.bytes, facts.changed_ns}, context);
    closedir(listing);
}
