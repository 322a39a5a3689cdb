"""Reaches, checks and installs the cards' agents.

- An *endpoint* says where a card's agent is, and how to open a channel to it.
- A *connection* is such a channel, opened again whenever the link breaks.
- *Patience* is how long a connection goes on trying before it gives the card up.
- An *ssh card* is named by an ssh:// address, and needs no installation.
"""
