-- A turn's events follow its start without a break, so this finds them all, at the price of one entry for each turn.
CREATE INDEX events_by_turn ON ethos.events (turn) WHERE type = 'turn_start';
