# shellcheck shell=bash
# bash completion for qtrace. The program itself says what may come next.
_qtrace() {
	local line=${COMP_LINE:0:COMP_POINT} words answer
	# Bash's own words are split at = and : as well.
	read -r -a words <<<"$line"
	[[ $line == *[[:space:]] ]] && words+=("")
	mapfile -t answer < <("${words[0]/#\~/$HOME}" completion --next -- "${words[@]:1}" 2>/dev/null)

	local kind=${answer[0]%% *} kept=${answer[0]#* } word=${words[-1]}
	local value=${word#"$kept"}
	COMPREPLY=()
	case $kind in
	words)
		COMPREPLY=("${answer[@]:1}")
		COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
		# Bash replaces only what follows the last =.
		kept=${kept##*=}
		COMPREPLY=("${COMPREPLY[@]/#/$kept}")
		;;
	files) compopt -o default 2>/dev/null ;;
	folders) compopt -o dirnames 2>/dev/null ;;
	users) mapfile -t COMPREPLY < <(compgen -u -- "$value") ;;
	command)
		if ((kept + 2 == ${#words[@]})) && [[ $word != */* ]]; then
			mapfile -t COMPREPLY < <(compgen -c -- "$word")
		fi
		compopt -o default 2>/dev/null
		;;
	esac
	return 0
}
complete -F _qtrace qtrace
