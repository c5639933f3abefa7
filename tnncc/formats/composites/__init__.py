"""Operations that more than one format has and the IR has not, built from the ops that it has."""
