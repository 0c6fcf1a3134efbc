/* Limits read from made-up proc and sys folders, laid out as Linux and container runtimes do. */
#include "fixture.h"

#include <sched.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/os_machine.h"

static void make_machine(const char *groups, const char *mounts) {
    write_file("proc/meminfo", "MemTotal:       9000 kB\n"
                               "MemFree:        1000 kB\n"
                               "MemAvailable:   5000 kB\n");
    write_file("proc/self/cgroup", groups);
    write_file("proc/self/mountinfo", mounts);
}

static void make_v2_machine(const char *groups) {
    make_machine(groups, "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
                         "30 22 0:26 / /cg rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw\n");
}

/* As in a container that shares the host's group names, and sees only its own subtree. */
static void make_v1_container(void) {
    make_machine("5:cpuset:/other\n4:memory:/docker/a\\x2db/job\n3:cpu,cpuacct:/docker/a\n0::/\n",
                 "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                 "32 22 0:28 /docker/a\\134x2db /cg/my\\040memory rw - cgroup cgroup rw,memory\n"
                 "33 22 0:28 /docker/a /cg/sibling rw - cgroup cgroup rw,memory\n"
                 "34 22 0:29 /docker/a /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
    write_file("cg/sibling/memory.limit_in_bytes", "1\n");
}

static void without_limits_memory_is_what_the_kernel_calls_available(void **state) {
    (void)state;
    make_v2_machine("0::/job\n");
    write_file("cg/job/memory.max", "max\n");
    write_file("cg/job/memory.current", "4000000\n");
    assert_int_equal(sw_os_available_memory("."), 5120000);
    write_file("cg/job/memory.max", "99000000\n");
    assert_int_equal(sw_os_available_memory("."), 5120000);
}

static void the_tightest_v2_ancestor_decides_and_its_page_cache_is_available(void **state) {
    (void)state;
    make_v2_machine("0::/pods/pod/job\n");
    write_file("memory.max", "1\n");
    write_file("cg/pods/pod/job/memory.max", "900000\n");
    assert_int_equal(sw_os_available_memory("."), 900000);
    write_file("cg/pods/memory.max", "1000000\n");
    write_file("cg/pods/memory.current", "700000\n");
    write_file("cg/pods/memory.stat", "anon 1\nfile 400000\ninactive_file 50000\nactive_file 7\n");
    assert_int_equal(sw_os_available_memory("."), 350007);
    write_file("cg/memory.high", "200000\n");
    assert_int_equal(sw_os_available_memory("."), 200000);
    write_file("cg/memory.current", "200001\n");
    assert_int_equal(sw_os_available_memory("."), 0);
}

static void a_namespace_limits_only_the_groups_inside_it(void **state) {
    (void)state;
    make_v2_machine("0::/\n");
    write_file("cg/memory.max", "300000\n");
    assert_int_equal(sw_os_available_memory("."), 300000);
    make_v2_machine("0::/../elsewhere\n");
    assert_int_equal(sw_os_available_memory("."), 5120000);
}

static void v1_counts_visible_and_hidden_ancestors(void **state) {
    (void)state;
    make_v1_container();
    write_file("cg/my memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(sw_os_available_memory("."), 5120000);
    write_file("cg/my memory/memory.limit_in_bytes", "800000\n");
    write_file("cg/my memory/memory.usage_in_bytes", "300000\n");
    assert_int_equal(sw_os_available_memory("."), 500000);
    write_file("cg/my memory/memory.stat", "inactive_file 1\nhierarchical_memory_limit 400000\n"
                                           "total_inactive_file 20000\ntotal_active_file 3000\n");
    assert_int_equal(sw_os_available_memory("."), 123000);
}

static void without_proc_there_is_still_an_answer(void **state) {
    (void)state;
    struct sysinfo machine;
    assert_int_equal(sysinfo(&machine), 0);
    assert_in_range(sw_os_available_memory("."), 1, machine.totalram * machine.mem_unit);
    make_machine("\n0\n0:\n0::/\n", "\n1 2\n - \n - cgroup2\n1 2 3 - cgroup\n");
    assert_int_equal(sw_os_available_memory("."), 5120000);
}

static uint64_t cpus_in_mask(void) {
    cpu_set_t mask;
    assert_int_equal(sched_getaffinity(0, sizeof mask, &mask), 0);
    return (uint64_t)CPU_COUNT(&mask);
}

static void a_v2_quota_is_rounded_up_to_whole_cpus(void **state) {
    (void)state;
    make_v2_machine("0::/pod/job\n");
    write_file("cg/pod/job/cpu.max", "max 100000\n");
    assert_int_equal(sw_os_usable_cpus("."), cpus_in_mask());
    write_file("cg/pod/job/cpu.max", "60000 50000\n");
    assert_int_equal(sw_os_usable_cpus("."), sw_min(2, cpus_in_mask()));
    write_file("cg/pod/cpu.max", "1000 100000\n");
    assert_int_equal(sw_os_usable_cpus("."), 1);
}

static void a_v1_quota_limits_the_cpus(void **state) {
    (void)state;
    make_v1_container();
    write_file("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file("cg/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(sw_os_usable_cpus("."), cpus_in_mask());
    write_file("cg/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    assert_int_equal(sw_os_usable_cpus("."), 1);
}

static void the_affinity_mask_limits_the_cpus(void **state) {
    (void)state;
    cpu_set_t before;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(sw_os_usable_cpus(SW_THIS_MACHINE), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

static void assert_space_of(const char *path, const char *ancestor) {
    struct statvfs disk;
    assert_int_equal(statvfs(ancestor, &disk), 0);
    uint64_t bytes = disk.f_bavail * disk.f_frsize;
    assert_in_range(sw_os_free_space(path), bytes - bytes / 10, bytes + bytes / 10);
}

static void a_missing_folder_has_its_nearest_ancestors_free_space(void **state) {
    (void)state;
    assert_space_of("absent", ".");
    assert_space_of("absent/too//", ".");
    assert_space_of("/stepwell-absent/too", "/");
    /* proc has no space, which tells it from the file systems above. */
    assert_int_equal(symlink("/proc", "link"), 0);
    assert_int_equal(sw_os_free_space("/proc/absent/too"), 0);
    assert_int_equal(sw_os_free_space("link/absent"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(without_limits_memory_is_what_the_kernel_calls_available),
        TEST(the_tightest_v2_ancestor_decides_and_its_page_cache_is_available),
        TEST(a_namespace_limits_only_the_groups_inside_it),
        TEST(v1_counts_visible_and_hidden_ancestors),
        TEST(without_proc_there_is_still_an_answer),
        TEST(a_v2_quota_is_rounded_up_to_whole_cpus),
        TEST(a_v1_quota_limits_the_cpus),
        TEST(the_affinity_mask_limits_the_cpus),
        TEST(a_missing_folder_has_its_nearest_ancestors_free_space),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
