# PettingZoo's tic-tac-toe by self-play. Evaluate it with --greedy.
env_name: classic/tictactoe-v3
sides: {x: player_1, o: player_2}
opponents: {x: self_play, o: self_play}
total_steps: 8e5
memory: none
last_action: false
entr: 0.3  # with less, both sides keep to one drawn line, and never learn to answer the other openings
entr_final: 0.1
