// Has many inlined calls. Compiled again with -Dmain=other, it gives the program a second unit.
#include <algorithm>
#include <map>

int main(int argc, char **argv) {
    std::map<long, int> counts;
    for (int i = 0; i < argc; i++) counts[argv[i][0]]++;
    std::sort(argv, argv + argc, [](char *a, char *b) { return *a < *b; });
    return counts.size() > 100;
}
