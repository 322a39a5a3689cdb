"""Sessions that run for months, whose data goes to a store window by window.

The receiver cuts a card's stream into *segments*, one for each window. The maker indexes and names
each as a small recording of its own. For that it needs the *carry*: what earlier segments said and
still holds, such as the mappings of living processes. Finished windows wait in the session's
*outbox* for whoever has the store's credentials. All of that is on disk, so that any step can be
repeated.
"""
