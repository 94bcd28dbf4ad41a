-- Format 2 has the same tables, and keeps the head's hash in skilldesk_head alone. Since this step is recorded, an
-- older release, which would misread the new kinds of row, refuses to start.
DELETE FROM skilldesk_side WHERE kind = ascii('h');

-- A replica of the older release that was cut off during this step may come back. Once the ledger has begun, its acks
-- and events would be in no seal, so they are refused, and its desks report to a new replica. Only it writes these kinds.
CREATE FUNCTION skilldesk_refuse_unsealed() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF EXISTS (SELECT FROM skilldesk_side WHERE kind = ascii('g')) THEN
        RAISE 'this store has a ledger, so only a newer skilldesk can store acks and events';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER skilldesk_refuse_unsealed BEFORE INSERT ON skilldesk_side
    FOR EACH ROW WHEN (NEW.kind IN (ascii('t'), ascii('v'))) EXECUTE FUNCTION skilldesk_refuse_unsealed();
