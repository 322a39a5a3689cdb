"""Reaches, checks and installs the cards' agents.

- An *endpoint* says where a card's agent is, and how to open a channel to it.
- A *connection* is such a channel, opened again whenever the link breaks.
- *Patience* is how long a connection goes on trying before it gives the card up.
- A *bundle* is the archive from which an agent is installed on a card that has no network.
"""
