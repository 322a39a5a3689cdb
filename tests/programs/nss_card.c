// A module of the name service switch that knows one name: card.local is 127.0.0.1.
#include <netdb.h>
#include <netinet/in.h>
#include <nss.h>
#include <string.h>

enum nss_status _nss_card_gethostbyname2_r(const char *name, int family, struct hostent *host,
                                           char *buffer, size_t size, int *error, int *host_error) {
    static unsigned char address[] = {127, 0, 0, 1};
    static char *addresses[] = {(char *)address, NULL}, *aliases[] = {NULL};
    if (family != AF_INET || strcmp(name, "card.local")) {
        *host_error = HOST_NOT_FOUND;
        return NSS_STATUS_NOTFOUND;
    }
    *host = (struct hostent){"card.local", aliases, AF_INET, sizeof address, addresses};
    return NSS_STATUS_SUCCESS;
}
