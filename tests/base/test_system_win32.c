/* What only Windows has: its forms of paths, its access lists and its limits. */
#include "files.h"

#include "base/module.h"
#include "base/private_file.h"
#include "base/win32/survey.h"

#include <aclapi.h>

#define GIB ((size_t)1 << 30)

static void backslashes_and_drives_are_understood(void **state)
{
    (void)state;
    char *folder = file_join(scratch_folder, "a\\b\\", &err), *path = file_join(folder, "x", &err);
    assert_int_equal(path[1], ':');
    assert_string_equal(path + strlen(scratch_folder), "/a\\b\\x");
    assert_true(file_make_folders(folder, &err) && file_write(path, "text", 4, &err));
    assert_holds("A/B/X", "text");
    assert_string_equal(file_name_of(path), "x");
    free(folder);
    free(path);
}

static void a_long_path_gets_its_prefix_once(void **state)
{
    (void)state;
    const char *starts[] = {"C:/a/../", "//server/share/", "\\\\?\\C:\\"};
    const wchar_t *expected[] = {L"\\\\?\\C:\\000", L"\\\\?\\UNC\\server\\share\\000", L"\\\\?\\C:\\000"};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        char path[400];
        snprintf(path, sizeof path, "%s%0200d\\%0100d", starts[i], 0, 0);
        wchar_t *wide = wide_path(path);
        assert_memory_equal(wide, expected[i], wcslen(expected[i]) * sizeof *wide);
        free(wide);
    }
    assert_null(wide_path("not \xff UTF-8"));
}

static void a_device_or_a_folder_is_no_file(void **state)
{
    (void)state;
    assert_null(file_writer_open("NUL", &err));
    assert_contains(err.message, "not a regular file");
    assert_null(file_map_open("NUL", &err));
    assert_null(file_map_open(".", &err));
    assert_contains(err.message, "Is a directory");
}

static void a_file_in_use_is_kept_whole(void **state)
{
    (void)state;
    assert_true(file_write("x", "old", 3, &err));
    FILE *user = fopen("x", "rb");
    assert_false(file_write("x", "new", 3, &err));
    assert_contains(err.message, "cannot write x");
    fclose(user);
    assert_holds("x", "old");
    assert_int_equal(scratch_count(), 1);
}

static bool everyone_may_read(const char *path)
{
    ACL *access;
    void *descriptor;
    assert_int_equal(
        GetNamedSecurityInfoA(path, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL, &access, NULL, &descriptor),
        0);
    bool found = !access;
    for (ACCESS_ALLOWED_ACE *entry; access && access->AceCount && GetAce(access, 0, (void **)&entry);
         DeleteAce(access, 0))
        found |= entry->Header.AceType == ACCESS_ALLOWED_ACE_TYPE && IsWellKnownSid(&entry->SidStart, WinWorldSid);
    LocalFree(descriptor);
    return found;
}

static void let_everyone_read(const char *path)
{
    EXPLICIT_ACCESS_A all = {GENERIC_ALL, GRANT_ACCESS, SUB_CONTAINERS_AND_OBJECTS_INHERIT};
    BYTE world[SECURITY_MAX_SID_SIZE];
    CreateWellKnownSid(WinWorldSid, NULL, world, &(DWORD){sizeof world});
    BuildTrusteeWithSidA(&all.Trustee, world);
    ACL *access;
    assert_int_equal(SetEntriesInAclA(1, &all, NULL, &access), 0);
    assert_int_equal(
        SetNamedSecurityInfoA((char *)path, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL, access, NULL), 0);
    LocalFree(access);
}

static void private_files_are_closed_to_others(void **state)
{
    (void)state;
    let_everyone_read(".");
    assert_true(file_write("open", "x", 1, &err) && everyone_may_read("open"));
    assert_true(private_folder_make("folder", &err) && !everyone_may_read("folder"));
    assert_true(private_file_write("small", &(file_parts){"x", NULL, 1}, &err) && !everyone_may_read("small"));
    file_writer *w = file_writer_open("large", &err);
    assert_true(file_writer_keep_private(w, &err) && file_writer_commit(w, &err));
    file_writer_close(w);
    assert_false(everyone_may_read("large"));
}

static void the_commit_limit_and_a_job_bind(void **state)
{
    (void)state;
    windows_grants g = {8, 16, {.ullTotalPhys = 64 * GIB, .ullAvailPhys = 50 * GIB, .ullAvailPageFile = 70 * GIB}};
    g.job.ProcessMemoryLimit = 20 * GIB;
    g.job.JobMemoryLimit = 24 * GIB;
    g.process_bytes = 2 * GIB;
    g.job_bytes = 10 * GIB;
    g.rate.CpuRate = 2500;
    machine_resources r = survey_grants(&g);
    assert_true(r.cores == 8 && r.total_bytes == 64 * GIB && r.available_bytes == 50 * GIB);
    g.memory.ullAvailPageFile = 30 * GIB;
    assert_int_equal(survey_grants(&g).available_bytes, 30 * GIB);

    g.job.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    r = survey_grants(&g);
    assert_true(r.total_bytes == 20 * GIB && r.available_bytes == 18 * GIB);
    g.job.BasicLimitInformation.LimitFlags |= JOB_OBJECT_LIMIT_JOB_MEMORY;
    assert_int_equal(survey_grants(&g).available_bytes, 14 * GIB);
    g.job_bytes = 25 * GIB;
    assert_int_equal(survey_grants(&g).available_bytes, 0);

    g.rate.ControlFlags = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    assert_int_equal(survey_grants(&g).cores, 4);
}

static void only_allowed_cores_count(void **state)
{
    (void)state;
    DWORD_PTR allowed, all;
    assert_true(GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all));
    assert_true(SetProcessAffinityMask(GetCurrentProcess(), allowed & -allowed));
    assert_int_equal(machine_survey("").cores, 1);
    assert_true(SetProcessAffinityMask(GetCurrentProcess(), allowed));
}

static void a_library_is_not_taken_from_the_working_folder(void **state)
{
    (void)state;
    char system[MAX_PATH], path[MAX_PATH + 16];
    GetSystemDirectoryA(system, sizeof system);
    snprintf(path, sizeof path, "%s\\version.dll", system);
    assert_true(CopyFileA(path, "planted.dll", TRUE));
    assert_null(module_load("planted.dll", "VerQueryValueW", &err));
    assert_contains(err.message, "cannot load planted.dll");
    assert_non_null(module_load("version.dll", "VerQueryValueW", &err));
    assert_null(module_load(path, "absent", &err));
    assert_contains(err.message, "does not export absent");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(backslashes_and_drives_are_understood),
        scratch_test(a_long_path_gets_its_prefix_once),
        scratch_test(a_device_or_a_folder_is_no_file),
        scratch_test(a_file_in_use_is_kept_whole),
        scratch_test(private_files_are_closed_to_others),
        scratch_test(the_commit_limit_and_a_job_bind),
        scratch_test(only_allowed_cores_count),
        scratch_test(a_library_is_not_taken_from_the_working_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
