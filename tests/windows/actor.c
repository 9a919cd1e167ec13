/* The Windows program of the tests' jobs. It starts far quicker than Python does. */
#include <windows.h>
#include <stdio.h>
#include <stdlib.h>
#include <fcntl.h>
#include <io.h>

static volatile int asked;

static BOOL WINAPI on_request(DWORD event) { return asked = 1; }

static void print(const wchar_t *text) {
    char bytes[4096];
    WideCharToMultiByte(CP_UTF8, 0, text ? text : L"(unset)", -1, bytes, sizeof bytes, NULL, NULL);
    printf("[%s]\n", bytes);
}

static int exists(const wchar_t *path) { return GetFileAttributesW(path) != INVALID_FILE_ATTRIBUTES; }

static void put(const wchar_t *path, const wchar_t *mode, long number) {
    FILE *file = _wfopen(path, mode);
    if (!file) exit(90);
    fprintf(file, "%ld\n", number);
    fclose(file);
}

int wmain(int count, wchar_t **words) {
    const wchar_t *role = words[1];
    _setmode(1, _O_BINARY);
    if (!wcscmp(role, L"echo")) {
        for (int each = 2; each < count; each++) print(words[each]);
    } else if (!wcscmp(role, L"env")) {
        for (int each = 2; each < count; each++) print(_wgetenv(words[each]));
    } else if (!wcscmp(role, L"tick")) { /* FILE STOP: appends a number of its own until STOP exists. */
        LARGE_INTEGER now; /* Wine soon uses a pid again. */
        for (QueryPerformanceCounter(&now); !exists(words[3]); Sleep(50))
            put(words[2], L"ab", 1000000000 + now.QuadPart % 1000000000);
    } else if (!wcscmp(role, L"hog")) {
        for (int mib = 0; mib < 300; mib++) memset(VirtualAlloc(0, 1 << 20, MEM_COMMIT, PAGE_READWRITE), 1, 1 << 20);
        Sleep(INFINITE);
    } else if (!wcscmp(role, L"hold")) { /* FILE READY STOP: keeps everybody from FILE. */
        CreateFileW(words[2], GENERIC_WRITE, 0, NULL, OPEN_ALWAYS, 0, NULL);
        put(words[3], L"wb", 1);
        while (!exists(words[4])) Sleep(50);
    } else if (!wcscmp(role, L"dump")) { /* CLOSE STOP: resumes from a dump, or leaves one open until CLOSE. */
        FILE *dump = fopen("dump", "rb");
        char text[64] = "";
        if (dump) return fgets(text, sizeof text, dump), printf("resumed from %s\n", text), 0;
        fputs("half", dump = fopen("dump", "wb")), fflush(dump);
        while (!exists(words[2])) Sleep(50);
        fputs(" and whole", dump), fclose(dump);
        Sleep(INFINITE);
    } else if (!wcscmp(role, L"polite")) { /* READY: saves its state when it is asked to stop. */
        if (exists(L"state")) return puts("resumed"), 0;
        SetConsoleCtrlHandler(on_request, TRUE);
        for (put(words[2], L"wb", 1); !asked;) Sleep(50);
        put(L"state", L"wb", 1);
    }
    return 0;
}
