// NVTX's ranges of every kind. It exits with 0 if it was told the right depths.
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"größe €😀");
    nvtxEventAttributes_t named = {.version = NVTX_VERSION, .size = sizeof named};
    named.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    named.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxNameOsThreadA(gettid(), "driver");

    nvtxRangeId_t whole = nvtxRangeStartW(L"whole");
    int depths = nvtxRangePushA("outer") + 10 * nvtxRangePushA("inner");
    nvtxDomainRangePushEx(domain, &named);  // It nests apart from those, and outlasts "inner".
    nvtxMarkA("mark");
    nvtxRangePop();
    usleep(1000);
    nvtxDomainRangePop(domain);
    if (!fork()) nvtxRangePushA("inner"), nvtxRangePop(), _exit(0);
    wait(NULL);
    nvtxRangePop();
    nvtxRangeEnd(whole);
    return depths != 10 || nvtxRangePop() >= 0;
}
