/* A stand-in DRMAA 1.0 library. Build it with -DHOME='"folder"' -DRUNNER='"stand_in.sh"' and
 * -DSYSTEM='"name"'. As "GridWay" it has GridWay's error numbers, ids and limits; as "SLURM" it
 * has slurm-drmaa's rules for memory and paths.
 *
 * Jobs are folders in HOME/jobs, so they outlive a session. A file HOME/fail.FUNCTION makes that
 * function return the number in it, hang (-1) or crash (-2). HOME/calls lists the calls. */
#define _GNU_SOURCE
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRIDWAY !strcmp(SYSTEM, "GridWay")
#define SLURM !strncmp(SYSTEM, "SLURM", 5)
#define CODE(n) ((n) - (GRIDWAY && (n) > 9))
enum { INTERNAL = 1, BAD_ARGUMENT = 4, NO_SESSION = 5, BAD_FORMAT = 13, BAD_VALUE = 14,
       TRY_LATER = 16, INVALID_JOB = 18, EXIT_TIMEOUT = 23, NO_MORE = 25 };
enum { QUEUED = 0x10, HELD = 0x12, DONE = 0x30, FAILED = 0x40 };

#define DIAGNOSIS char *why, size_t why_size
#define FAIL(code, text) return snprintf(why, why_size, "%s", text), code
#define ENTER(name) do { int code = enter(name); if (code) FAIL(code, "as the test wished"); } while (0)
#define IN_SESSION(name) do { ENTER(name); if (!session) FAIL(NO_SESSION, "no session"); } while (0)
#define TEXT(...) ({ char *text; if (asprintf(&text, __VA_ARGS__) < 0) abort(); text; })

typedef struct { int count, next; char *items[4096]; } list;
typedef struct { int count; char *names[64], *values[64]; } template;

static int session, unreaped;

static int number_in(const char *path, int otherwise) {
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%d", &otherwise) < 1) otherwise = 0;
    if (file) fclose(file);
    return otherwise;
}

static int put(const char *path, const char *mode, const char *text) {
    FILE *file = fopen(path, mode);
    return file && fputs(text, file) >= 0 && !fclose(file);
}

static int enter(const char *name) {
    put(HOME "/calls", "a", TEXT("%s\n", name));
    int code = number_in(TEXT(HOME "/fail.%s", name), 0);
    while (code == -1) pause();
    if (code == -2) raise(SIGKILL);
    return code;
}

static char *job_file(const char *id, const char *name) { return TEXT(HOME "/jobs/%s/%s", id, name); }

static const char *get(template *t, const char *name) {
    for (int i = 0; i < t->count; i++) if (!strcmp(t->names[i], name)) return t->values[i];
    return "";
}

static int matches(const char *pattern, const char *text) {
    regex_t compiled;
    regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB);
    return !regexec(&compiled, text, 0, NULL, 0);
}

static int next(list *from, char *into, size_t size) {
    if (from->next == from->count) return CODE(NO_MORE);
    snprintf(into, size, "%s", from->items[from->next++]);
    return 0;
}

/* Ids are the lowest free numbers from 0, so a reaped job's id comes round again. */
static int submit(list *ids, template *t, int size, int bulk, DIAGNOSIS) {
    if (unreaped + size > number_in(HOME "/session-limit", 2047)) FAIL(CODE(TRY_LATER), "session is full");
    if (GRIDWAY && !put(TEXT("%s/%s", get(t, "drmaa_wd"), get(t, "drmaa_job_name")), "w", "template"))
        FAIL(INTERNAL, "the template file could not be written");
    if (SLURM && !strchr(get(t, "drmaa_output_path"), ':')) FAIL(BAD_FORMAT, "no colon in the path");
    if (SLURM && matches("--mem(-per-cpu)?=[0-9]*[^0-9 ]", get(t, "drmaa_native_specification")))
        FAIL(BAD_VALUE, "memory is not a number");
    int array = SLURM ? number_in(HOME "/last-id", 0) + 1 : 0;
    put(HOME "/last-id", "w", TEXT("%d", array));
    for (int index = 1, free_id = 0; index <= size; index++) {
        char *id;
        do id = !SLURM ? TEXT("%d", free_id++) : bulk ? TEXT("%d_%d", array, index) : TEXT("%d", array);
        while (mkdir(job_file(id, ""), 0700));
        for (int i = 0; i < t->count; i++) put(job_file(id, t->names[i]), "w", t->values[i]);
        int held = !strcmp(get(t, "drmaa_js_state"), "drmaa_hold");
        put(job_file(id, "state"), "w", TEXT("%d", held ? HELD : QUEUED));
        char *run = TEXT("setsid -f bash " RUNNER " '" SYSTEM "' %s %s", job_file(id, ""), bulk ? TEXT("%d", index) : "");
        if (system(run)) FAIL(INTERNAL, "cannot run");
        ids->items[ids->count++] = id;
        unreaped++;
    }
    ENTER("after_submit");
    return 0;
}

int drmaa_get_DRM_system(char *name, size_t size, DIAGNOSIS) { snprintf(name, size, SYSTEM); return 0; }
int drmaa_init(const char *contact, DIAGNOSIS) {
    ENTER("init");
    if (GRIDWAY && contact) FAIL(7, "invalid contact string");
    puts("a warning on standard output");
    fflush(stdout);
    session = 1;
    return 0;
}
int drmaa_exit(DIAGNOSIS) { IN_SESSION("exit"); session = 0; return 0; }

int drmaa_allocate_job_template(template **t, DIAGNOSIS) { *t = calloc(1, sizeof **t); return 0; }
int drmaa_delete_job_template(template *t, DIAGNOSIS) { free(t); return 0; }
int drmaa_set_attribute(template *t, const char *name, const char *value, DIAGNOSIS) {
    t->names[t->count] = strdup(name);
    t->values[t->count++] = strdup(value);
    return 0;
}
int drmaa_set_vector_attribute(template *t, const char *name, const char **values, DIAGNOSIS) {
    char *lines = "";
    while (*values) lines = TEXT("%s%s\n", lines, *values++);
    return drmaa_set_attribute(t, name, lines, why, why_size);
}

int drmaa_run_job(char *id, size_t size, template *t, DIAGNOSIS) {
    IN_SESSION("run_job");
    list ids = {0};
    return submit(&ids, t, 1, 0, why, why_size) ?: next(&ids, id, size);
}
int drmaa_run_bulk_jobs(list **ids, template *t, int start, int end, int increment, DIAGNOSIS) {
    IN_SESSION("run_bulk_jobs");
    if (start != 1 || increment != 1) FAIL(BAD_ARGUMENT, "the stand-in counts from 1 by 1");
    return submit(*ids = calloc(1, sizeof(list)), t, end, 1, why, why_size);
}
int drmaa_get_next_job_id(list *ids, char *id, size_t size) { return next(ids, id, size); }
int drmaa_get_next_attr_value(list *values, char *value, size_t size) { return next(values, value, size); }
void drmaa_release_job_ids(list *ids) { free(ids); }
void drmaa_release_attr_values(list *values) { free(values); }

int drmaa_job_ps(const char *id, int *state, DIAGNOSIS) {
    IN_SESSION("job_ps");
    if ((*state = number_in(job_file(id, "state"), -1)) < 0) FAIL(CODE(INVALID_JOB), "no such job");
    return 0;
}

int drmaa_control(const char *id, int action, DIAGNOSIS) {
    IN_SESSION(action == 3 ? "release" : "terminate");
    if (!put(job_file(id, action == 3 ? "released" : "terminated"), "w", "")) FAIL(CODE(INVALID_JOB), "no such job");
    return 0;
}

/* It disposes of the job. A status from 256 up is neither an exit nor a signal. */
int drmaa_wait(const char *id, char *id_out, size_t size, int *status, long timeout, list **usage, DIAGNOSIS) {
    IN_SESSION("wait");
    int state = number_in(job_file(id, "state"), -1);
    if (state < 0) FAIL(CODE(INVALID_JOB), "no such job");
    if (state < DONE) FAIL(CODE(EXIT_TIMEOUT), "not ended");
    *status = number_in(job_file(id, "status"), 256);
    snprintf(id_out, size, "%s", id);
    *usage = calloc(1, sizeof(list));
    (*usage)->items[(*usage)->count++] = access(HOME "/odd-usage", F_OK) ? "cpu_time=00:00:01" : "no figure";
    if (unreaped) unreaped--;
    return rename(job_file(id, ""), mkdtemp(TEXT(HOME "/reaped/%s.XXXXXX", id))) ? INTERNAL : 0;
}
int drmaa_wifexited(int *yes, int status, DIAGNOSIS) { *yes = status < 256; return 0; }
int drmaa_wexitstatus(int *code, int status, DIAGNOSIS) { *code = status < 256 ? status : 0; return 0; }
int drmaa_wifsignaled(int *yes, int status, DIAGNOSIS) { *yes = status > 128 && status < 160; return 0; }
int drmaa_wtermsig(char *name, size_t size, int status, DIAGNOSIS) {
    snprintf(name, size, "SIG%s", sigabbrev_np(status - 128));
    return 0;
}
int drmaa_wifaborted(int *yes, int status, DIAGNOSIS) { *yes = 0; return 0; }
int drmaa_wcoredump(int *yes, int status, DIAGNOSIS) { *yes = 0; return 0; }

/* The drmaa package looks these up, and nothing calls them. */
#define UNUSED(name) void drmaa_##name(void) { abort(); }
UNUSED(get_contact) UNUSED(version) UNUSED(get_DRMAA_implementation) UNUSED(get_attribute)
UNUSED(get_next_attr_name) UNUSED(release_attr_names) UNUSED(get_vector_attribute)
UNUSED(get_attribute_names) UNUSED(get_vector_attribute_names) UNUSED(synchronize) UNUSED(strerror)
